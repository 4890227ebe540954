import json
from pathlib import Path

import pytest

import coevo
from tests.coevo.rendering.plots.support import THRESHOLD_KEY, run_study
from tests.support import run_cli, run_cli_subprocess


@pytest.mark.parametrize(
    ("extension", "magic"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xm")]
)
def test_plot_writes_each_format(extension, magic):
    run_study(out="run", sweep={THRESHOLD_KEY: [2, 5]}, only=["G", "dynamic"])
    options = ["--band", "ci", "--smooth", 2, "--each-trial", "--agents", "--share"]
    written = run_cli("plot", "run", *options, "--format", extension, "--out", "figures").split()
    assert [Path(path).stem for path in written] == ["curves", "sweep", "agents"]
    assert {Path(path).read_bytes()[:4] for path in written} == {magic}


@pytest.mark.draws
def test_a_plot_of_a_selection_does_not_replace_the_runs_standard_plot():
    run_study(out="run", only=["G", "dynamic"], sweep={THRESHOLD_KEY: [2, 5]})
    original_bytes = Path("run/curves.png").read_bytes()
    assert run_cli("plot", "run", "--only", "G").split() == ["run/curves-G.png"]
    output = run_cli("plot", "run", "--where", f"{THRESHOLD_KEY}=2", "--trial", 1, "--out", "run")
    assert output.split()[0] == "run/curves-fitness.distance_threshold=2-trial=1.png"
    assert Path("run/curves.png").read_bytes() == original_bytes


@pytest.mark.parametrize("input_name", ["curves.png", "link.csv"])
def test_plot_rejects_an_output_path_that_is_a_csv_input(input_name):
    # An input file with any extension but .json is read as CSV, so it can have a figure's name.
    run_study(only="G", out="run")
    csv_text = "step,PPO\n0,0.25\n10,0.5\n"
    Path("curves.png").write_text(csv_text)
    Path("link.csv").symlink_to("curves.png")
    for out in "curves.png", ".":
        with pytest.raises(coevo.InputError, match=f"curves.png is the input {input_name}"):
            run_cli("plot", "run", input_name, "--out", out)
    assert Path("curves.png").read_text() == csv_text


def test_plot_never_executes_a_runs_stored_code():
    Path("plugin.py").write_text("open('ran', 'w')\ndef credit(rollout): return [rollout.G] * 2")
    run_study(only="G", overrides={"fitness.type": "plugin.py:credit"}, out="run")
    Path("ran").unlink()
    assert run_cli_subprocess("plot", "run", "--agents").returncode == 0
    assert not Path("ran").exists()


def test_a_manifest_cannot_point_outside_its_directory():
    run_study(only="G", out="run")
    manifest = json.loads(Path("run/run.json").read_text())
    manifest["entries"][0]["folder"] = "../../other"
    Path("run/run.json").write_text(json.dumps(manifest))
    with pytest.raises(coevo.InputError, match="corrupt"):
        coevo.load("run")
