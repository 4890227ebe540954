import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.optimisers import partial_pooling
from coevo.optimisers.adaptive import AdaptiveStrategy, Gradient
from coevo.optimisers.partial_pooling import PartiallyPooledOptimiser
from tests.support import read_csv_files

SMALL = {"domain.copies": 3, "domain.steps": 10, "policy.hidden": [2], "trials": 1}
PARTIAL = {"pooled": "partial", "population": 16, "generations": 3}
DRONES = [1, 3, 5]
BIAS_INDICES = np.arange(4)


def start_trial(**learner):
    return coevo.start("pairs", SMALL | {"learner": PARTIAL | learner}, only="dynamic")


def train(out, **learner):
    settings = SMALL | {"learner": PARTIAL | learner}
    return coevo.train("pairs", settings, only="dynamic", out=out, jobs=1, quiet=True)


def run_pool_optimiser(targets, round_count):
    """Return the states of a pool in which each agent's optimum is its row of `targets`."""
    rng = np.random.default_rng(0)
    agent_count, gene_count = targets.shape
    optimiser = PartiallyPooledOptimiser(AdaptiveStrategy(), [list(range(agent_count))])
    subpopulations = optimiser.initialise_subpopulations(
        np.zeros((agent_count, 32, gene_count), np.float32), np.full(agent_count, gene_count), rng
    )
    for _ in range(round_count):
        for state in subpopulations.states:
            state["bias_indices"] = BIAS_INDICES
        fitness = -np.square(subpopulations.genomes - targets[:, None]).sum(axis=2)
        subpopulations = optimiser.update_subpopulations(subpopulations, fitness, rng)
    return optimiser, subpopulations


def make_pool_states(agreement, biases=0):
    strategy = AdaptiveStrategy()
    means = np.zeros((4, 200), np.float32)
    means[:, BIAS_INDICES] = biases
    shared_state = {
        "bias_indices": BIAS_INDICES,
        "pool.agreement": np.array(agreement),
        "pool.min_rate": np.array(0.3),
    }
    return [strategy.start(mean[None]) | shared_state for mean in means]


def sample_members(strategy, states, population_size):
    """Return the members [agent, member, gene] and their order, for `make_pool_states`."""
    genomes = np.zeros((4, population_size, 200), np.float32)
    rng = np.random.default_rng(0)
    order = partial_pooling.sample_pool_members(strategy, states, [0, 1, 2, 3], genomes, rng)
    return genomes, order


def test_agents_with_one_optimum_keep_small_offsets():
    targets = np.tile(3 * np.random.default_rng(1).standard_normal(60), (6, 1))
    optimiser, (_, _, states) = run_pool_optimiser(targets, 30)
    assert optimiser.compute_relative_offsets(states).max() < 0.25
    assert all(np.corrcoef(state["mean"], targets[0])[0, 1] > 0.9 for state in states)


def test_agents_with_different_optima_learn_separately():
    targets = 3 * np.random.default_rng(1).standard_normal((6, 60))
    optimiser, (_, _, states) = run_pool_optimiser(targets, 30)
    assert states[0]["pool.agreement"] > 1
    assert optimiser.compute_relative_offsets(states).min() > 0.7
    for state, target in zip(states, targets, strict=True):
        assert np.corrcoef(state["mean"], target)[0, 1] > 0.85


@pytest.mark.parametrize("agreement", [-5, 0.6, 50])
def test_pooled_gradients_follow_the_documented_equation(agreement):
    rng = np.random.default_rng(0)
    g = rng.standard_normal((4, 200)).astype(np.float32)
    gradients = [Gradient(row.copy(), None, 1.0) for row in g]
    pooled, statistics = partial_pooling.pool_gradients(gradients, make_pool_states(agreement)[0])
    r = np.clip(0.85 * agreement, 0.3, 1)
    mean = g.mean(axis=0)
    scale = np.linalg.norm(g, axis=1).max() / np.linalg.norm(mean)
    expected = np.sqrt(2 * (1 - r**2) + r**2 / 4) * scale * mean + r * (g - mean)
    expected[:, BIAS_INDICES] = g[:, BIAS_INDICES]
    assert_allclose([gradient.direction for gradient in pooled], expected, atol=1e-5)
    assert [gradient.gain_evidence for gradient in pooled] == [2] * 4
    assert statistics["pool.agreement"] == pytest.approx(0.85 * agreement)


@pytest.mark.parametrize(("agreement", "expected_correlation"), [(0, 0.9 * 0.91), (1, 0)])
def test_teammates_weights_are_correlated_until_they_differ(agreement, expected_correlation):
    members, _ = sample_members(AdaptiveStrategy(), make_pool_states(agreement), 256)
    weights, biases = members[..., 4:].reshape(4, -1), members[..., :4].reshape(4, -1)
    assert weights.std() == pytest.approx(0.3, rel=0.02)
    assert np.corrcoef(weights)[0, 1] == pytest.approx(expected_correlation, abs=0.02)
    assert abs(np.corrcoef(biases)[0, 1]) < 0.1


def test_role_changes_are_mirrored_and_bounded():
    states = make_pool_states(1, biases=np.array([[-1e4], [1e4], [-1e4], [1e4]]))
    members, order = sample_members(AdaptiveStrategy(step_size=1e-6), states, 64)
    moves = members[0, order[0], 0] + 1e4
    assert np.flatnonzero(abs(moves) > 0.01).tolist() == list(range(56, 64))
    assert_allclose(moves[56:60], -moves[60:], atol=0.01)
    assert 5 < abs(moves).max() < 5 * partial_pooling.MAX_ROLE_OFFSET


def test_the_agreement_is_with_the_decayed_path_of_residuals_on_the_weights_scale():
    rng = np.random.default_rng(0)
    g, path = rng.standard_normal((2, 4, 200)).astype(np.float32)
    state = make_pool_states(0)[0] | {"pool.path": path, "bias_gain": np.array(8.0)}
    _, statistics = partial_pooling.pool_gradients([Gradient(row, None, 0) for row in g], state)
    residuals = g - g.mean(axis=0)
    residuals[:, BIAS_INDICES] /= 8
    residuals /= np.linalg.norm(residuals)
    assert_allclose(statistics["pool.path"], 0.9 * path + residuals, atol=1e-5)
    agreement = (residuals * path).sum() / np.linalg.norm(path) * 800**0.5
    assert statistics["pool.agreement"] == pytest.approx(0.15 * agreement, abs=1e-5)


def test_the_gain_rises_if_the_shuffled_probes_rank_highest():
    optimiser, subpopulations = run_pool_optimiser(np.zeros((4, 60)), 1)
    means = np.array([state["mean"] for state in subpopulations.states])
    fitness = np.square(subpopulations.genomes - means[:, None])[..., BIAS_INDICES].sum(axis=2)
    rng = np.random.default_rng(0)
    states = optimiser.update_subpopulations(subpopulations, fitness, rng).states
    assert [state["bias_gain"] for state in states] == [10] * 4


def test_role_changes_ignore_biases_that_the_pool_has_in_common():
    members, _ = sample_members(AdaptiveStrategy(step_size=1e-6), make_pool_states(1, 9), 64)
    assert_allclose(members[..., BIAS_INDICES], 9, atol=1e-4)


def test_a_warm_start_from_unrelated_networks_is_hardly_pooled():
    train("source", pooled=False)
    assert start_trial(start_from="source").subpopulations.states[1]["pool.min_rate"] > 0.9
    assert start_trial().subpopulations.states[1]["pool.min_rate"] == 0.3


def test_a_pool_starts_from_one_policy():
    trial = start_trial()
    assert (trial.untrained_team()[DRONES] == trial.champion[1]).all()
    means = np.array([trial.subpopulations.states[index]["mean"] for index in DRONES])
    assert (means == means[0]).all()


def test_correlated_members_share_their_teams():
    trial = start_trial(teams_per_individual=2)
    indices = trial.team_formation.form_teams(trial.genomes, trial.rng).candidate_indices
    assert (indices[DRONES] == indices[1]).all()
    assert (indices[0] != indices[1]).any()


def test_a_pool_takes_the_step_that_all_its_episodes_support():
    trial = start_trial()
    trial.rounds.estimator.sums = np.array([0.0, 1.0])
    trial.rounds.estimator.filtered_sums = trial.rounds.estimator.sums
    trial.rounds.prepare_optimiser_states(trial.subpopulations.states, 8)
    multipliers = [state["pace"] for state in trial.subpopulations.states]
    assert multipliers == pytest.approx([0.12 * (3 * 8 / 2) ** 0.5] * 6)


@pytest.mark.parametrize(
    "learner", [{}, {"hall_of_fame": True, "champion": "fittest"}, {"frozen": ["drone_0"]}]
)
def test_a_trial_resumes_to_the_same_results(learner):
    champion = train("uninterrupted", **learner).champion().genomes
    assert len(np.unique(champion[DRONES], axis=0)) == 3
    train("resumed", generations=1, **learner)
    train("resumed", **learner)
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")


def test_a_warm_start_keeps_each_agents_policy():
    source = train("source", pooled=False).champion().genomes
    trial = start_trial(start_from="source")
    assert_array_equal(trial.champion, source)
    encoded = trial.scaling.encode_weights(source[:, None])[:, 0]
    for state, expected in zip(trial.subpopulations.states, encoded, strict=True):
        assert_allclose(state["mean"], expected[: len(state["mean"])], atol=1e-4)


def test_the_log_has_each_agents_relative_offset():
    trial = start_trial(episodes=2, frozen=["rover_0"])
    trial.step()
    means = np.array([trial.subpopulations.states[index]["average"] for index in (0, 2, 4)])
    trial.step()
    expected = np.linalg.norm(means - means.mean(axis=0), axis=1) / np.linalg.norm(means, axis=1)
    assert trial.records["log.offset"][1, DRONES] == pytest.approx(expected)
    assert np.isnan(trial.records["log.offset"][1, 0])


def test_the_plot_leaves_out_frozen_agents():
    results = train("frozen", frozen=["rover_0", "drone"])
    *agent_lines, kind_line = results.plot_offsets().axes[0].lines
    assert len(agent_lines) == 2
    assert_allclose(kind_line.get_ydata(), np.mean([line.get_ydata() for line in agent_lines], 0))


def test_offsets_are_plotted_only_under_partial_pooling():
    assert train("partial").plot_offsets().axes[0].get_ylabel() == "relative offset"
    with pytest.raises(coevo.InputError, match=r'needs learner\.pooled = "partial"'):
        train("separate", pooled=False).plot_offsets()


def test_partial_pooling_learns_under_G_where_separate_subpopulations_are_slow():
    def compute_final_share(pooled, seed):
        overrides = {"seed": seed, "learner": {"generations": 10, "pooled": pooled}}
        trial = coevo.start("pairs", overrides, only="G")
        return [trial.step() for _ in range(10)][-1].G / 6

    separate, partial = (
        np.median([compute_final_share(pooled, seed) for seed in range(3)])
        for pooled in (False, "partial")
    )
    assert partial > separate + 0.3


class CustomAsk(AdaptiveStrategy):
    def ask(self, state, population, rng):
        return state["mean"] + rng.standard_normal((population, len(state["mean"])))


@pytest.mark.parametrize("optimiser", ["ga", "es", "cma", CustomAsk])
def test_other_optimisers_are_refused(optimiser):
    with pytest.raises(coevo.InputError, match='optimiser = "adaptive"'):
        start_trial(optimiser=optimiser)


def test_an_unknown_kind_of_pooling_is_refused():
    with pytest.raises(coevo.InputError, match='true, false or "partial"'):
        start_trial(pooled="partially")
