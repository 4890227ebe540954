import numpy as np
import pytest

import coevo
from coevo.optimisers import bias_gain
from coevo.optimisers.adaptive import AdaptiveStrategy

BIAS_INDICES = np.arange(20, 40)


class ConstantActionDomain(coevo.Domain):
    """G rises from 0 to 1 with the mean action. The observations are noise."""

    steps: int = 1
    agent_count: int = 1

    @property
    def roster(self):
        return [
            coevo.Agent(f"a{i}", "a", observations=4, actions=1) for i in range(self.agent_count)
        ]

    def spawn(self, rng, episodes):
        return rng.uniform(-1, 1, (self.agent_count, 4, episodes))

    def observe(self, state):
        return state

    def step(self, state, actions):
        return np.repeat(actions.astype(float), 4, axis=1)

    def team_reward(self, trajectory, presence):
        return ((trajectory.states[-1][:, 0] + 1) / 2 * (presence[-1] > 0)).mean(axis=0)


def run_strategy(compute_fitness, round_count, seed=0, strategy_type=AdaptiveStrategy):
    """Return the states of `adaptive` after each round, on 60 genes that start at 0."""
    rng = np.random.default_rng(seed)
    strategy = strategy_type()
    states = [strategy.start(np.zeros((64, 60), np.float32)) | {"bias_indices": BIAS_INDICES}]
    for _ in range(round_count):
        genomes = strategy.ask(states[-1], 64, rng)
        states.append(strategy.tell(states[-1], genomes, compute_fitness(genomes, rng), rng))
    return states[1:]


@pytest.mark.parametrize(("agent_count", "pooled"), [(1, False), (2, True), (2, "partial")])
def test_the_default_optimiser_learns_a_constant_action(agent_count, pooled):
    config = {
        "domain": {"type": ConstantActionDomain, "agent_count": agent_count},
        "learner": {"generations": 10, "pooled": pooled},
        "fitness": {"type": "D"},
    }
    final_G = []
    for seed in range(3):
        trial = coevo.start(config, {"seed": seed})
        final_G.append([trial.step() for _ in range(10)][-1].G)
    assert np.median(final_G) > 0.95


def test_the_gain_reaches_its_limit_where_biases_must_be_large():
    states = run_strategy(lambda genomes, _: genomes[:, BIAS_INDICES].sum(axis=1), 10)
    assert states[-1]["bias_gain"] == bias_gain.MAX_GAIN


def test_the_gain_stays_at_1_where_large_biases_are_penalised():
    states = run_strategy(lambda genomes, _: -np.square(genomes).sum(axis=1), 20)
    assert max(state["bias_gain"] for state in states) == 1


def test_probes_add_no_drift_to_the_biases(monkeypatch):
    monkeypatch.setattr(bias_gain, "GAIN_LEARNING_RATE", 0)
    mean = run_strategy(lambda _, rng: rng.random(64), 20)[-1]["mean"]
    assert 0.5 < mean[BIAS_INDICES].std() / np.delete(mean, BIAS_INDICES).std() < 1.7


@pytest.mark.parametrize("probe_count", [1, 16])
def test_probe_selection_is_a_z_score_under_random_ranks(probe_count):
    rng = np.random.default_rng(0)
    weights = np.linspace(-1, 1, 64)
    weights /= np.linalg.norm(weights)
    scores = [
        bias_gain.compute_probe_selection(rng.permutation(weights), probe_count)
        for _ in range(2000)
    ]
    assert np.mean(scores) == pytest.approx(0, abs=0.1)
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_agreement_is_a_z_score_under_independent_gradients():
    rng = np.random.default_rng(0)
    paths = np.zeros((1, 30))
    scores = []
    for _ in range(2000):
        paths, agreements = bias_gain.update_paths(paths, 7 * rng.standard_normal((1, 30)), 0.8)
        scores.append(agreements[0])
    assert np.mean(scores) == pytest.approx(0, abs=0.1)
    assert np.std(scores) == pytest.approx(1, abs=0.1)


def test_the_gain_decays_without_evidence():
    assert bias_gain.update_gain(5, 0) == pytest.approx(5 * np.exp(-0.3))
    assert bias_gain.update_gain(5, 1) == pytest.approx(5)


def test_the_first_members_are_probes():
    state = run_strategy(lambda genomes, _: -np.square(genomes).sum(axis=1), 20)[-1]
    deviations = AdaptiveStrategy().ask(state, 64, np.random.default_rng(0)) - state["mean"]
    assert np.flatnonzero(abs(deviations).max(axis=1) > 1).tolist() == list(range(8))


class GaussianAsk(AdaptiveStrategy):
    def ask(self, state, population, rng):
        return rng.normal(state["mean"], 0.3, (population, len(state["mean"])))


class GaussianDeviations(AdaptiveStrategy):
    def sample_deviations(self, state, shape, rng):
        return rng.normal(0, 0.3, (*shape, len(state["mean"])))


@pytest.mark.parametrize("strategy_type", [GaussianAsk, GaussianDeviations])
def test_a_subclass_that_samples_no_probes_treats_biases_like_weights(strategy_type):
    states = run_strategy(lambda genomes, _: genomes.sum(axis=1), 10, strategy_type=strategy_type)
    mean = states[-1]["mean"]
    assert mean[BIAS_INDICES].mean() == pytest.approx(np.delete(mean, BIAS_INDICES).mean(), rel=0.2)
    assert "bias_gain" not in states[-1]


def test_a_tie_keeps_the_path_and_the_mean_and_lowers_the_gain():
    state = run_strategy(lambda genomes, _: genomes[:, BIAS_INDICES].sum(axis=1), 10)[-1]
    genomes = AdaptiveStrategy().ask(state, 64, np.random.default_rng(0))
    next_state = AdaptiveStrategy().tell(state, genomes, np.ones(64), None)
    assert np.array_equal(next_state["bias_path"], state["bias_path"])
    assert np.array_equal(next_state["mean"], state["mean"])
    assert next_state["bias_gain"] == pytest.approx(10 * np.exp(-0.3))


def test_a_bias_index_beyond_the_genome_is_an_error():
    state = run_strategy(lambda _, rng: rng.random(64), 1)[-1] | {"bias_indices": np.array([60])}
    with pytest.raises(IndexError, match="bias_indices"):
        AdaptiveStrategy().ask(state, 64, np.random.default_rng(0))


def test_the_probe_count_falls_to_one():
    assert [bias_gain.count_probes(64, rounds) for rounds in (0, 20, 10**6)] == [16, 8, 1]
    assert bias_gain.count_probes(2, 0) == 1


def test_unscaled_biases_have_no_gain():
    trial = coevo.start({"domain": {"type": ConstantActionDomain}, "policy": {"scaling": "none"}})
    trial.step()
    assert "bias_gain" not in trial.subpopulations.states[0]
