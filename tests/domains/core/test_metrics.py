from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners import evaluation
from examples.own_domain import TARGET, Lookout
from tests.support import build_setup, run_trial

CONFIG = {"learner": {"generations": 2, "population": 8, "test_every": 1, "test_episodes": 40}}


def start_trial(compute_metrics):
    domain_class = type("Measured", (Lookout,), {"compute_metrics": compute_metrics})
    setup = build_setup(CONFIG | {"domain": Lookout})
    domain = domain_class()
    return setup.learner.start(type(setup)(**vars(setup) | {"domain": domain}), 0)


def run_to_end(trial):
    while not trial.is_finished:
        trial.step()


def compute_target_x(domain, trajectory):
    return {"target.x": trajectory.states[0][TARGET, 0]}


@pytest.mark.parametrize("max_block_bytes", [1, 2**20])
def test_each_test_records_the_mean_metric_of_the_held_out_episodes(monkeypatch, max_block_bytes):
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", max_block_bytes)
    trial = start_trial(compute_target_x)
    run_to_end(trial)
    expected = trial.setup.learner.test_spawns(trial.setup, 0)[TARGET, 0].mean()
    assert_allclose(trial.records["curve.metric.target.x"], [expected, expected])
    assert_array_equal(trial.genomes, run_trial(build_setup(CONFIG | {"domain": Lookout})).genomes)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda batch: [1.0] * batch, "returned list"),
        (lambda batch: {"energy": np.ones(3)}, r"\['energy'\] returned shape \(3,\)"),
        (lambda batch: {"energy": np.full(batch, np.nan)}, r"\['energy'\] returned NaN"),
        (lambda batch: {"energy": ["low"] * batch}, "instead of numbers"),
        (lambda batch: {"G": np.ones(batch)}, "the key 'G'"),
        (lambda batch: {"a\nb": np.ones(batch)}, "printable"),
        (lambda batch: {1: np.ones(batch)}, "the key 1"),
        (lambda batch: dict.fromkeys("aA", np.ones(batch)), "letter case"),
        (lambda batch: {}["energy"], "raised KeyError"),
    ],
)
def test_invalid_metrics_raise_before_the_first_step(compute, message):
    trial = start_trial(lambda domain, trajectory: compute(trajectory.batch))
    with pytest.raises(coevo.ContractError, match=f"Measured.compute_metrics.*{message}"):
        trial.test_untrained()


@pytest.mark.parametrize("max_block_bytes", [1, 2**20])
def test_keys_that_vary_between_calls_raise(monkeypatch, max_block_bytes):
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", max_block_bytes)
    calls = count()
    trial = start_trial(lambda domain, trajectory: {f"m{next(calls)}": np.ones(trajectory.batch)})
    with pytest.raises(coevo.ContractError, match=r"same keys.*\['m0'\] and then \['m1'\]"):
        run_to_end(trial)
