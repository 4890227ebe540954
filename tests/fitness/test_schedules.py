import numpy as np
import pytest
from numpy.testing import assert_array_equal

import coevo
from tests.support import (
    QUICK_OVERRIDES,
    build_setup,
    run_rollout,
)


@pytest.mark.parametrize(
    ("condition", "key", "values"),
    [
        ("G", "bonus", (1, 0.5, 0)),
        ("dynamic", "distance_threshold", (9, 5, 1)),
        ("causal", "causal_threshold", (0, 0.25, 0.5)),
    ],
)
def test_a_scheduled_setting_acts_as_its_value_in_that_generation(condition, key, values):
    def compute_credit(value, generation):
        setup = build_setup("crowd", {f"fitness.{key}": value}, condition)
        return setup.fitness.credit(run_rollout(setup, generation=generation))

    schedule = {"from": values[0], "to": values[2], "generations": 10}
    credits = [compute_credit(schedule, generation) for generation in (1, 6, 11, 30, 0)]
    assert_array_equal(credits, [compute_credit(values[index], 1) for index in (0, 1, 2, 2, 2)])
    assert not np.array_equal(credits[0], credits[2])


@pytest.mark.parametrize(
    ("condition", "key", "value", "message"),
    [
        ("G", "bonus", {"from": 1, "to": 0}, "generations = n"),
        ("G", "bonus", {"from": 1, "to": True, "generations": 5}, "generations = n"),
        ("G", "bonus", {"from": 1, "to": 0, "generations": 0}, "generations = n"),
        ("dynamic", "distance_threshold", {"from": 1, "to": 0, "generations": 5}, "above 0"),
        ("causal", "causal_threshold", {"from": 0, "to": 1, "generations": 5}, "never be exceeded"),
    ],
)
def test_an_invalid_schedule_raises_input_error(condition, key, value, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup("pairs", {f"fitness.{key}": value}, condition)


def test_schedules_can_be_swept_with_numbers_and_are_stored_unchanged():
    schedule = {"from": 9, "to": 2, "generations": 5}
    sweep = {"fitness.distance_threshold": [5, schedule]}
    results = coevo.train(
        "poi-capture", QUICK_OVERRIDES, sweep=sweep, only=["dynamic"], jobs=1, quiet=True
    )
    stored = coevo.load(results.path)
    records = [result.record for result in stored.condition_results]
    assert schedule in [record.get_setting("fitness.distance_threshold") for record in records]
    assert stored.summary["mean"].nunique() == 2
    assert stored.plot_sweep().axes
