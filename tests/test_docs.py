import importlib
import operator
import re
import runpy
import shlex
import tomllib
from contextlib import chdir

import nbformat
import pytest
from nbclient import NotebookClient

import coevo
from coevo.config.study import resolve_study
from coevo.config.text import format_toml_value, list_preset_names
from coevo.learners.generational import DEFAULTS_TO_SEED
from tests.builtin_models import MODELS
from tests.support import ROOT, make_set_options, run_cli

PAGES = [ROOT / "README.md", ROOT / "runs/README.md", *sorted((ROOT / "docs").glob("*.md"))]

SMALL_RUN = {
    "domain.steps": 10,
    "learner.generations": 2,
    "learner.population": 16,
    "learner.episodes": 2,
}
TUTORIAL_PREAMBLE = f"""
import coevo
def shrink_runs(run):
    return lambda config, overrides, **options: run(config, overrides | {SMALL_RUN}, **options)
coevo.train, coevo.diagnose = map(shrink_runs, [coevo.train, coevo.diagnose])
"""


@pytest.fixture
def small_training_runs(monkeypatch):
    """Make `coevo.train` apply `SMALL_RUN` after the overrides that an example passes."""

    def train_small_run(config, overrides=None, train=coevo.train, **options):
        return train(config, (overrides or {}) | SMALL_RUN, **options)

    monkeypatch.setattr(coevo, "train", train_small_run)


def list_code_blocks(page, language):
    """Return the page's fenced code blocks in that language."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def format_default(field):
    """Return a setting's default as docs/config.md writes it."""
    if builtins := getattr(field.annotation, "builtins", None):
        return f'`"{next(iter(builtins))}"`'
    if field.is_required():
        return "required"
    if DEFAULTS_TO_SEED in field.metadata:
        return "`seed`"
    default = field.get_default(call_default_factory=True)
    return "unset" if default is None else f"`{format_toml_value(default)}`"


def test_the_config_reference_lists_every_setting_with_its_default():
    sections = (ROOT / "docs/config.md").read_text().split("\n### ")[1:]
    documented = {
        section.partition("\n")[0]: dict(
            re.findall(r"^\| `(\w+)` \| (.*?) \|", section, re.MULTILINE)
        )
        for section in sections
    }
    assert documented == {
        heading: {
            field.alias or name: format_default(field)
            for name, field in model.model_fields.items()
            if "CausalMeasure" not in str(field.annotation)
        }
        for heading, model in MODELS.items()
        if model.model_fields.keys() - {"c"}
    }


def test_every_preset_is_described():
    page = (ROOT / "docs/concepts.md").read_text()
    assert [name for name in list_preset_names() if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_has_no_broken_links_or_invalid_configs(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    for config in list_code_blocks(page, "toml"):
        with chdir(ROOT / "examples"):  # where the manual's plug-ins are
            assert resolve_study(tomllib.loads(config)).conditions


@pytest.mark.usefixtures("small_training_runs")
@pytest.mark.parametrize(
    "name", ["commands", "diagnosis", "transfer", "figures", "equations", "comparing"]
)
def test_a_page_runs_from_top_to_bottom(name, monkeypatch):
    if name == "diagnosis":  # it evaluates the champion of generation 10
        monkeypatch.setitem(SMALL_RUN, "learner.generations", 10)
    page = ROOT / f"docs/{name}.md"
    for line in "".join(list_code_blocks(page, "sh")).splitlines():
        line = line.partition(" > ")[0].replace("--set learner.generations=50", "")
        _, *words = shlex.split(line)
        quick_options = {"run": make_set_options(SMALL_RUN), "diagnose": ["--samples", 16]}
        options = [] if "--dry-run" in words else quick_options.get(words[0], [])
        assert run_cli(*words, *options)
    exec("".join(list_code_blocks(page, "python")), {"__name__": "page"})


def test_the_commands_of_the_ppo_page_run():
    for line in "".join(list_code_blocks(ROOT / "docs/ppo.md", "sh")).splitlines():
        assert run_cli(*shlex.split(line)[1:], "--jobs=1", "--trials=1", "--set=domain.steps=5")


def test_the_tutorial_runs_without_a_warning_and_shows_its_figures():
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(TUTORIAL_PREAMBLE))
    NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert (html.count("<img"), html.count('<progress value="1.000"')) == (3, 3)
    *_, figure, table, comparison = (c.outputs[-1] for c in notebook.cells if c.get("outputs"))
    assert "image/png" in figure.data
    assert table.text.startswith(r"\begin{tabular}")
    assert "P(beats shared)" in comparison.text


def test_the_api_reference_matches_the_docstrings():
    script = runpy.run_path(str(ROOT / "docs/make_api.py"))
    stored = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert script["format_page"]() == stored, "run docs/make_api.py"
    assert script["list_undocumented_arguments"]() == []


@pytest.mark.usefixtures("small_training_runs")
def test_the_api_tour_runs():
    names = {}
    exec(list_code_blocks(ROOT / "docs/extending.md", "python")[0], names)
    assert names["trial"].steps == 1


def find_extending_example(containing):
    """Return the one Python block of docs/extending.md that contains this text."""
    (block,) = (
        b for b in list_code_blocks(ROOT / "docs/extending.md", "python") if containing in b
    )
    return block


def test_the_manuals_scripted_agent_passes_the_domain_check_and_has_no_subpopulation():
    names = runpy.run_path(str(ROOT / "examples/own_domain.py"))
    exec(find_extending_example("learns=False"), names)
    domain = names["Guided"]()
    coevo.check_domain(domain)
    trial = coevo.start({"domain": domain, "fitness": {"type": "D_IND+"}})
    assert len(trial.step().fitness) == 1


def test_the_manuals_metric_is_recorded():
    names = runpy.run_path(str(ROOT / "examples/own_domain.py"))
    exec(find_extending_example("compute_metrics"), names)
    trial = coevo.start({"domain": names["Measured"]()})
    trial.test_untrained()
    assert 0 < trial.records["curve.metric.energy"][0] < 15 * 2 * 2


def test_the_manuals_padded_rover_episode_can_be_observed():
    names = {"coevo": coevo}
    exec(find_extending_example("batch_multiple"), names)
    assert names["domain"].observe(names["state"]).shape[-1] == 16


def test_each_equation_is_where_the_manual_says():
    rows = re.findall(r"\| `(\S+\.py)` \| (.*) \|", (ROOT / "docs/equations.md").read_text())
    assert len(rows) > 10
    for file, names in rows:
        module = importlib.import_module(file.removesuffix(".py").replace("/", "."))
        assert all(operator.attrgetter(name)(module) for name in re.findall("`(.*?)`", names))
