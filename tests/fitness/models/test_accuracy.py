"""The influence model's accuracy, and the choice between the model and simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners import evaluation
from fitness.influence.causal_measure import CausalMeasure
from fitness.models.accuracy import SCALE, compute_accuracy, compute_moments
from tests.fitness.support import run_generations
from tests.support import make_random_genomes, run_rollout


class Channel(coevo.Domain):
    """Each of two agents observes the other's last action.

    With `is_scrambled`, it observes a rapidly oscillating function of that action, which a linear
    model cannot learn.
    """

    steps: int = 5
    is_scrambled: bool = False
    is_repeatable: bool = True

    @property
    def roster(self):
        return [coevo.Agent(f"agent_{index}", "agent", 1, 1) for index in range(2)]

    def spawn(self, rng, episodes):
        return rng.uniform(-1, 1, (2, 1, episodes))

    def observe(self, state):
        return state

    def step(self, state, actions):
        return np.cos(500 * actions[::-1] + state) if self.is_scrambled else actions[::-1].copy()

    def team_reward(self, trajectory, presence):
        return (np.array(trajectory.states)[:, :, 0] * presence).sum(axis=(0, 1))

    def check_counterfactual_support(self):
        if not self.is_repeatable:
            raise coevo.InputError("its episodes cannot be repeated")


def make_config(counterfactuals="model", **domain_settings):
    return {
        "trials": 1,
        "domain": {"type": f"{__name__}:Channel", **domain_settings},
        "policy": {"hidden": []},
        "fitness": {"type": "D_IND", "influence": "causal", "counterfactuals": counterfactuals},
        "learner": {"population": 32, "episodes": 4, "generations": 4, "test_episodes": 4},
    }


def train_model(generation_count=4, **domain_settings):
    return run_generations(make_config(**domain_settings), generation_count)


def measure_c(trial, counterfactuals):
    """Return c in a rollout of generation 5, in which the model is neither fitted nor validated."""
    genomes = make_random_genomes(trial.setup, 16)
    rollout = run_rollout(trial.setup, genomes, generation=5, memory=trial.memory)
    return CausalMeasure(counterfactuals=counterfactuals)(rollout, trial.setup.domain.reach).c


@pytest.mark.parametrize("seed", range(5))
def test_accuracy_compares_the_squared_error_with_that_of_every_pairing(seed):
    modelled, simulated = np.random.default_rng(seed).exponential(0.01, (2, 50))
    x, y = np.log1p([modelled / SCALE, simulated / SCALE])
    expected = 1 - np.mean((x - y) ** 2) / np.mean((x[:, None] - y) ** 2)
    chunks = slice(20), slice(20, None)
    moments = sum(compute_moments(modelled[chunk], simulated[chunk]) for chunk in chunks)
    assert compute_accuracy(moments) == pytest.approx(expected)


@pytest.mark.parametrize("c", [np.zeros(0), np.zeros(9), np.full(9, 0.3)])
def test_accuracy_is_0_if_c_never_varies(c):
    assert compute_accuracy(compute_moments(c, c)) == 0


@pytest.mark.parametrize("generation", [2, 4, 8])
def test_accuracy_weights_each_generation_by_the_square_of_its_number(generation):
    trial = train_model(1)
    genomes = make_random_genomes(trial.setup, 16)
    rollout = run_rollout(trial.setup, genomes, generation=generation, memory=trial.memory)
    pairs = trial.setup.domain.reach
    modelled = CausalMeasure(counterfactuals="model")
    modelled(rollout, pairs)
    moments = rollout.remembered["model_accuracy.moments"]
    # The first moment is the weighted number of samples. The accuracy, a ratio of the moments,
    # is unchanged only if the others have the same weight.
    assert moments[0] == generation**2 * CausalMeasure()(rollout, pairs).c.size
    assert compute_accuracy(moments) == pytest.approx(
        modelled.measure_model_accuracy(rollout, pairs)
    )


def test_an_accurate_model_replaces_simulation(monkeypatch):
    trial = train_model()
    simulated = measure_c(trial, "simulate")
    monkeypatch.setattr(Channel, "branch", None)
    assert_allclose(measure_c(trial, "model"), simulated, atol=0.05)


def test_an_inaccurate_model_is_replaced_by_simulation():
    trial = train_model(is_scrambled=True)
    assert_array_equal(measure_c(trial, "model"), measure_c(trial, "simulate"))


def test_a_model_is_not_used_before_it_has_been_validated():
    trial = train_model(1)
    assert_array_equal(measure_c(trial, "model"), measure_c(trial, "simulate"))


@pytest.mark.parametrize(("is_scrambled", "expected"), [(False, 1 / 3), (True, 1)])
def test_the_curve_records_the_fraction_of_simulated_episodes(is_scrambled, expected, monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_BLOCK_BYTES", 1)  # several rollouts per iteration
    trial = train_model(is_scrambled=is_scrambled)
    # Generation 1 measures nothing, and generation 2 simulates while the model is validated.
    assert trial.records["curve.fallback.simulation"].tolist() == [pytest.approx(expected)]


def test_a_model_that_cannot_be_validated_raises_input_error():
    with pytest.raises(coevo.InputError, match=r"validated against simulation.*cannot be repeated"):
        CausalMeasure(counterfactuals="model").check(Channel(is_repeatable=False))


def test_a_report_uses_an_accurate_model():
    report = coevo.train(make_config(), jobs=1, quiet=True).champion().influence(8)
    assert report.model_accuracy > 0.9
    assert "c is modelled" in str(report)


@pytest.mark.parametrize("trained_with", ["model", "simulate"])
def test_a_report_simulates_if_the_model_is_missing_or_does_not_fit_the_domain(trained_with):
    results = coevo.train(make_config(trained_with), jobs=1, quiet=True)
    champion = results.champion(overrides={"domain.is_scrambled": True})
    report = champion.influence(8, counterfactuals="model")
    assert report.matrix.equals(champion.influence(8, counterfactuals="simulate").matrix)
    assert "c is simulated" in str(report)
