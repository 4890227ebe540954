import pytest

import coevo
from coevo.rendering.tables.summary import get_columns_by_statistic
from coevo.rendering.tables.world_cells import WORLD_STATISTICS
from tests.marl_eval_files import write_curves
from tests.support import run_cli

CURVES = {
    ("fast", "old"): [[0, 1, 2.0], [0, 1, 2.1], [0, 1.1, 1.9]],
    ("fast", "new"): [[0, 8, 9.0], [0, 8.1, 9.2], [0, 7.9, 8.8]],
    ("flat", "old"): [[1, 1, 1], [1, 1, 1], [1, 1, 1]],
    ("flat", "new"): [[1, 1, 1], [1, 1, 1], [1, 1, 1]],
}


@pytest.fixture
def results():
    return coevo.load(write_curves("a.json", CURVES))


@pytest.mark.parametrize(
    ("show", "expected"),
    [
        ("final", "| fast | **9.00** | 2.00 |"),
        (["final", "sem", "significant"], "| fast | **9.00** ± 0.12 ↑ | 2.00 ± 0.06 |"),
        (["difference", "trials"], "| fast | 7.00 (3) | n/a (3) |"),
        (["final", "p_holm", "trials"], "| fast | **9.00** (0.00027, 3) | 2.00 (n/a, 3) |"),
        (["area", "area_significant"], "| fast | 0.679 ↑ | 0.111 |"),
        (["final", "reached", "area_significant"], "| fast | **9.00** (3, area ↑) | 2.00 (0) |"),
    ],
)
def test_show_selects_what_a_comparisons_cells_hold(results, show, expected):
    lines = results.compare("old").table(show=show).splitlines()
    assert lines[0] == "| world | new | old |"
    assert lines[2] == expected


def test_latex_defaults_to_finals_with_aligned_digits(results):
    latex = results.compare("old").table("latex")
    assert r"fast & \textbf{9.00} $\pm$ 0.12 $\uparrow$ & 2.00 $\pm$ 0.06 \\" in latex
    assert r"flat & \textbf{1.00} $\pm$ 0.00 \phantom{$\uparrow$} & " in latex


def test_show_selects_the_columns_of_every_format(results):
    def read_header(command, format, show):
        lines = run_cli(command, "a.json", "--format", format, "--show", show).splitlines()
        return lines[2 if format == "latex" else 0]

    assert read_header("table", "csv", "auc,final") == "world,condition,auc,mean"
    assert read_header("table", "markdown", "auc,final") == "| world | condition | AUC | final G |"
    assert read_header("table", "latex", "final,sem") == r"world & condition & final G \\"
    assert read_header("compare", "csv", "final,sem") == "world,method,final,sem"
    assert read_header("compare", "csv", "area_iqm") == "method,area,area_low,area_high"
    assert read_header("compare", "latex", "iqm") == r"method & IQM \\"
    assert "±" not in results.table(show="final")
    assert "±" in results.table(show=["final", "sem"])


def test_every_statistic_can_be_shown(results):
    names = list(get_columns_by_statistic())
    headings = results.table(show=names).splitlines()[0].strip("|").split("|")
    assert len(headings) == len(names) + 1  # with world and condition, and without sem
    assert "(7.00, " in results.compare("old").table(show=WORLD_STATISTICS)


def test_warnings_remain_when_the_table_of_methods_is_omitted():
    curves = {key: CURVES[key] for key in list(CURVES)[:3]}
    text = coevo.compare(write_curves("a.json", curves), baseline="old").table(show="final")
    assert "new is missing from flat" in text


def test_an_invalid_selection_is_rejected(results):
    with pytest.raises(coevo.InputError, match="no statistic 'finals'; did you mean 'final'"):
        results.table(show="finals")
    with pytest.raises(coevo.InputError, match="sem is written beside the final"):
        results.compare().table(show="sem")
    with pytest.raises(coevo.InputError, match="a CSV holds one table"):
        results.compare().table("csv", show=["iqm", "final"])
    with pytest.raises(coevo.InputError, match="no effect on the format marl-eval"):
        results.table("marl-eval", show="final")


def test_a_printout_has_the_same_columns_in_every_world(results):
    headers = [line.split() for line in str(results).splitlines() if line.startswith("condition")]
    assert len(headers) == 2
    assert headers[0] == headers[1]
    assert "reached" in headers[0]
