from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import coevo
from coevo.commands.filenames import format_request
from coevo.rendering.plots.style import StyledFigure
from coevo.reports.comparison import Comparison
from tests.support import run_cli


@pytest.mark.parametrize(
    ("request_options", "expected"),
    [
        ({"only": [], "where": {}, "trial": None, "share": False}, ""),
        ({"trial": 0, "only": ["G", "shared-id"]}, "-G,shared-id-trial=0"),
        ({"baseline": "D_IND+", "share": True}, "-baseline=D_IND+-share"),
        ({"where": {"world": "poi-capture"}, "size": [7.0, 2.2]}, "-world=poi-capture-size=7x2.2"),
        ({"set": {"learner.pooled": True}}, "-set.learner.pooled=true"),
        ({"sweep": {"domain.copies": [2, 4]}}, "-sweep.domain.copies=2,4"),
        ({"runs": [Path("runs/a"), Path("runs/b")], "target": "80%"}, "-runs=a,b-target=80pct"),
    ],
)
def test_a_plain_request_is_spelt_out_without_a_hash(request_options, expected):
    assert format_request(request_options) == expected


def test_requests_that_read_alike_get_different_names():
    names = ["a,b", "a-b", "a b", "a_b", "trial=0", "é", "è", "", "a", "a-share", "share"]
    names += ["x" * 300 + end for end in "ab"]
    requests = [
        *({"only": [name]} for name in names),
        *({"set": {"k": value}} for value in (1, "1", [1], "[1]", True, "true", [1, 2], "1,2")),
        *({"runs": [Path(path)]} for path in ("runs/a", "a", "other/a", "runs/a.json")),
        *({"title": text} for text in ("", "a")),
        {},
        {"only": ["a", "b"]},
        {"only": ["a"], "share": True},
        {"share": True},
        {"where": {"k": 1}},
        {"trial": 0},
    ]
    suffixes = {format_request({"share": False} | request) for request in requests}
    assert len(suffixes) == len(requests)


@given(st.lists(st.text(), max_size=3), st.text())
def test_a_name_is_short_and_portable(only, value):
    suffix = format_request({"only": only, "set": {"domain.name": value}})
    assert len(suffix) <= 73
    assert suffix.isascii()
    assert not set(suffix) & set('/\\:*?"<>| ')


def test_every_option_that_changes_a_figure_changes_its_name(monkeypatch):
    monkeypatch.setattr(StyledFigure, "savefig", lambda *_, **__: None)  # drawing is the slow part
    monkeypatch.setattr(coevo.Results, "plot_curves", lambda *_, **__: StyledFigure())
    monkeypatch.setattr(Comparison, "_build_figures", lambda *_, **__: {})
    overrides = {"trials": 1, "learner.generations": 1, "learner.population": 4}
    coevo.train("poi-capture", overrides, only="G", out="run", quiet=True)
    expected_by_command = {
        "plot run --band sem --smooth 1": "run/curves.png",
        "plot run --only G": "run/curves-G.png",
        "plot run --only G --smooth 3": "run/curves-G-smooth=3.png",
        "plot run --share --format pdf": "run/curves-share.pdf",
        "compare run --baseline G --show final": "run/compare-baseline=G-show=final.tex",
        "compare run --size 3.3": "run/compare-size=3.3.tex",
    }
    for command, expected in expected_by_command.items():
        assert run_cli(*command.split()).split()[-1] == expected
    assert run_cli("plot", "run", "--label", "G=a") != run_cli("plot", "run", "--label", "G=b")
