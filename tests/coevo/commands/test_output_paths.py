from pathlib import Path

import pytest

import coevo
from coevo.rendering.plots.style import StyledFigure
from tests.support import run_cli

OVERRIDE_OPTION = "--set domain.steps=4"


@pytest.mark.parametrize(
    ("command", "requests"),
    [
        ("diagnose run --samples 16", ["", "--samples 32", "--test-seed 1", OVERRIDE_OPTION]),
        ("diagnose --samples 16 --only G", ["a/s.toml", "b/s.toml", f"a/s.toml {OVERRIDE_OPTION}"]),
        (
            "crossplay run",
            ["--where domain.steps=4", OVERRIDE_OPTION, "--test-seed 1", "--episodes 2"],
        ),
        ("influence run --episodes 1", ["", "--set fitness.samples=5"]),
        ("replay run", ["", OVERRIDE_OPTION]),
    ],
)
def test_different_requests_write_their_tables_to_different_files(command, requests, monkeypatch):
    monkeypatch.setattr(StyledFigure, "savefig", lambda *_, **__: None)  # drawing is the slow part
    for config in Path("a/s.toml"), Path("b/s.toml"):
        config.parent.mkdir()
        config.write_text(
            'extends = "poi-capture"\ntrials = 2\ndomain.steps = 4\ndomain.speed = 20\n'
            "learner = { population = 4, episodes = 1, generations = 1 }"
        )
    coevo.train("a/s.toml", only="G", out="run", jobs=1, quiet=True)
    outputs = [run_cli(*command.split(), *request.split()).split() for request in requests]
    tables = {next(word for word in words if word.endswith(".csv")) for words in outputs}
    assert len(tables) == len(requests)
    assert all(Path(table).is_file() for table in tables)
