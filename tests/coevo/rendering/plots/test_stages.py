import shutil
from itertools import accumulate, pairwise

import coevo
from tests.support import QUICK_OVERRIDES


def train_stage(out, copies, only, **learner_settings):
    overrides = {f"learner.{key}": value for key, value in learner_settings.items()}
    settings = QUICK_OVERRIDES | overrides
    settings["domain.copies"] = copies
    return coevo.train("pairs", settings, only=only, out=out, jobs=1, quiet=True)


def get_x_ranges(figure):
    (axes,) = figure.axes
    return [tuple(line.get_xdata()[[0, -1]]) for line in axes.lines if line.get_marker() != "None"]


def test_curriculum_stages_are_drawn_in_sequence_and_a_cold_start_begins_at_0(caplog):
    runs = [
        train_stage("one", 1, "D", generations=2),
        train_stage("two", 2, "G", generations=3, start_from="one"),
        train_stage("three", 3, "G", generations=1, start_from="two"),
        train_stage("cold", 3, "G", generations=4),
    ]
    results = coevo.load("three", "cold", "one", "two")
    figure = results.plot_curves()
    assert get_x_ranges(figure) == [(0, 2), (2, 5), (5, 6), (0, 4)]
    assert figure.axes[0].get_title() == "one → two → three"
    *stage_lengths, cold_length = (run.curves["episodes"].max() for run in runs)
    stage_ranges = pairwise(accumulate(stage_lengths, initial=0))
    assert get_x_ranges(results.plot_curves(axis="episodes")) == [*stage_ranges, (0, cold_length)]
    assert get_x_ranges(results.select("G").plot_curves()) == [(2, 5), (5, 6), (0, 4)]

    shutil.copytree("cold", "elsewhere/two")
    assert get_x_ranges(coevo.load("elsewhere/two", "three").plot_curves()) == [(0, 4), (0, 1)]
    assert "no longer contains the teams" in caplog.text
