import io
import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import coevo
from coevo.results import summary
from tests.support import QUICK_OVERRIDES, run_cli

NAMES = ["D_IND 100% & #1 $5 {x}", "[a] <b> c|d ~^\\", "*γ=0.9 Λ é", "=1+1"]

SPECIAL_LABELS = {NAMES[0]: r"\$5 or \$6", NAMES[1]: "$|F_i| α$ ϑ ς ϵ µ", NAMES[3]: "$5%$\nά"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    conditions = {name: {"seed": seed} for seed, name in enumerate(NAMES)}
    config = {"extends": "poi-capture", "conditions": conditions}
    options = {"only": NAMES, "out": tmp_path_factory.mktemp("run"), "jobs": 1}
    settings = QUICK_OVERRIDES | {"learner.elites": 2}
    return coevo.train(config, settings, sweep={"domain.copies": [1, 2]}, **options)


def parse_markdown(text):
    """Return the header and the rows of a Markdown table."""
    header, _, *rows = (line[2:-2].split(" | ") for line in text.splitlines())
    return header, rows


def test_markdown_has_the_columns_of_the_summary(results):
    header, rows = parse_markdown(results.table(share=True))
    assert header[:5] == ["condition", "copies", "trials", "G / upper bound", "AUC"]
    assert header[5:] == ["episodes", "target", "to target", "reached"]
    shares = results.summary["mean"] / results.summary["domain.copies"]
    means = [float(row[3].split()[0].strip("*")) for row in rows]
    assert means == pytest.approx(shares.tolist(), abs=0.005)


def test_the_best_mean_of_each_world_is_bold(results):
    _, rows = parse_markdown(results.table(share=True))
    shares = results.summary["mean"] / results.summary["domain.copies"]
    bold_indices = [index for index, row in enumerate(rows) if row[3].startswith("**")]
    assert bold_indices == sorted(shares.groupby(results.summary["domain.copies"]).idxmax())


def test_markdown_escapes_special_characters(results):
    _, rows = parse_markdown(results.table(share=True))
    assert rows[2][0] == r"\[a\] \<b\> c\|d \~^\\"


def test_share_divides_every_column_that_is_in_units_of_G(results):
    shares = pd.read_csv(io.StringIO(results.table("csv", share=True)))
    summary = results.summary
    bounds = summary["domain.copies"]
    assert summary["sem"][bounds == 2].min() > 0
    for column in "mean", "sem", "ci_low", "ci_high", "auc", "target":
        assert shares[column].tolist() == pytest.approx((summary[column] / bounds).tolist())


def test_latex_escapes_names_but_not_the_math_in_labels(results):
    run_cli("table", results.path, "--label", "domain.copies=$n_p$ of_pairs", "--out", "t.tex")
    lines = Path("t.tex").read_text().splitlines()
    assert lines[2].startswith(r"condition & $n_p$ of\_pairs & trials")
    assert lines[4].startswith(r"D\_IND 100\% \& \#1 \$5 \{x\} & 1 & 2 & ")
    assert lines[8].startswith(r"{*}$\gamma$=0.9 $\Lambda$ é & 1")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_without_any_package(results):
    body = results.table("latex", labels=SPECIAL_LABELS)
    Path("t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    process = subprocess.run(
        ["pdflatex", "-halt-on-error", "t.tex"], input=b"", capture_output=True
    )
    assert process.returncode == 0, process.stdout


def test_csv_is_the_summary_with_formulas_escaped(results):
    table = pd.read_csv(io.StringIO(run_cli("table", results.path, "--format", "csv")))
    assert table["mean"].tolist() == pytest.approx(results.summary["mean"].tolist())
    assert table["condition"].iloc[-1] == "'=1+1"


def test_an_unknown_label_name_is_rejected(results):
    with pytest.raises(coevo.InputError, match=r"did you mean 'domain\.copies'"):
        results.table(labels={"domain.copy": "n"})


def test_dollars_bars_and_greek_variants_in_labels_do_not_break_a_table(results):
    latex = results.table("latex", labels=SPECIAL_LABELS)
    markdown = results.table("markdown", labels=SPECIAL_LABELS)
    names = [line.partition(" & ")[0] for line in latex.splitlines()[4:-2:2]]
    assert names[0] == r"\$5 or \$6"
    assert names[1] == r"$|F_i| {\alpha}$ $\vartheta$ $\varsigma$ $\epsilon$ $\mu$"
    assert names[3] == r"$5\%$ $\alpha$"
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines()}) == 1


def test_each_world_has_its_own_number_of_decimals():
    sweep = {"domain.pois.poi.value": [1, 500]}
    results = coevo.train("poi-capture", QUICK_OVERRIDES, sweep=sweep, only="G", jobs=1, quiet=True)
    rows = [line.split(" | ") for line in results.table().splitlines()[2:]]
    means = [float(row[3].partition(" ±")[0]) for row in rows]
    assert means == pytest.approx(results.summary["mean"].tolist(), rel=0.01)


def test_a_column_added_to_COLUMNS_appears_in_every_format_of_the_summary(results, monkeypatch):
    worst = summary.SummaryColumn(summary._make_trial_aggregator("final", "min"), "G", "worst")
    monkeypatch.setitem(summary.COLUMNS, "worst", worst)
    reloaded = coevo.load(results.path)
    assert reloaded.summary["worst"].min() == reloaded.trials["final"].min()
    for text in str(reloaded), reloaded.table(), reloaded.table("latex"), reloaded.table("csv"):
        assert "worst" in text
