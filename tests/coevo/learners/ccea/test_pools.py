from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.learners.ccea.pools import PooledOptimiser
from coevo.optimisers.ga import GeneticAlgorithm
from tests.support import read_csv_files

SMALL = {"domain.copies": 3, "domain.steps": 10, "policy.hidden": [2], "trials": 2}
POOLED = {"pooled": True, "population": 8, "episodes": 2, "generations": 4}
DRONES = [1, 3, 5]


def start_pooled_trial(**learner):
    return coevo.start("pairs", SMALL | {"learner": POOLED | learner}, only="dynamic")


class RecordingOptimiser(coevo.Optimiser):
    """An optimiser that proposes random genomes, and stores the arguments of the last `tell`."""

    proposals: ClassVar[list] = []

    def start(self, genomes):
        return {"genomes": genomes}

    def ask(self, state, population, rng):
        self.proposals.append(
            rng.standard_normal((population, state["genomes"].shape[1]), np.float32)
        )
        return self.proposals[-1]

    def tell(self, state, genomes, fitness, rng):
        assert any(
            np.array_equal(genomes, proposal) for proposal in self.proposals
        )  # in the same order
        return {"genomes": genomes, "fitness": fitness}


def test_a_member_controls_one_agent_and_gets_that_agents_credit():
    trial = start_pooled_trial(optimiser=RecordingOptimiser, champion="fittest", generations=1)
    recorded = []
    score = trial.score
    expected_diversity = np.sqrt(trial.genomes[DRONES].var(axis=(0, 1)).mean())

    def score_with_agent_bonus(teams, *arguments):
        scores = score(teams, *arguments)
        credit = scores.credit_by_episode
        credit[:] = np.random.default_rng(1).random(credit.shape)
        credit[1] += 5
        credit[5, :, 2] += 2
        recorded.extend([teams, scores])
        return scores

    trial.score = score_with_agent_bonus
    trial.step()
    teams, scores = recorded
    pool_state = trial.subpopulations.states[1]
    assert [bool(state) for state in trial.subpopulations.states] == [True] * 2 + [False] * 4
    members = trial.scaling.decode_genomes(np.array([pool_state["genomes"]] * 6))[1]
    credit = scores.credit[DRONES] - scores.credit[DRONES].mean(axis=1, keepdims=True)
    assert len(members) == 24
    assert trial.records["log.diversity"][0, DRONES] == pytest.approx(
        [expected_diversity] * 3, rel=1e-4
    )
    assert_allclose(trial.champion[3], members[pool_state["fitness"].argmax()], 1e-4, 1e-5)
    assert np.ptp(credit) > 0
    for member, fitness in zip(members, pool_state["fitness"], strict=True):
        is_member = np.isclose(teams[DRONES], member, 1e-4, 1e-5).all(axis=2)
        assert credit[is_member] == pytest.approx([fitness])


@pytest.mark.parametrize("seed", range(5))
def test_elite_teams_do_not_overwrite_a_pools_elites(seed):
    rng = np.random.default_rng(seed)
    agent_count = int(rng.integers(1, 6))
    elite_team_count = int(rng.integers(3))
    optimiser = PooledOptimiser(
        GeneticAlgorithm(elites=3, elite_teams=elite_team_count), [list(range(agent_count))]
    )
    genomes = rng.random((agent_count, 8, 4), np.float32)
    fitness = rng.random((agent_count, 8))
    initial = optimiser.initialise_subpopulations(genomes, np.full(agent_count, 4), rng)
    assert_array_equal(np.sort(initial.genomes, axis=None), np.sort(genomes, axis=None))
    genomes = initial.genomes
    offspring = optimiser.update_subpopulations(
        initial, fitness + 100 * np.arange(agent_count)[:, None], rng
    ).genomes
    order = np.argsort(-(fitness - fitness.mean(axis=1, keepdims=True)), axis=None)
    for elite in genomes.reshape(-1, 4)[order[:3]]:
        assert (offspring[:, elite_team_count:] == elite).all(axis=2).any()


@pytest.mark.parametrize(
    "learner",
    [
        {"elite_teams": 2},
        {"optimiser": "es", "teams_per_individual": 2},
        {"optimiser": "cma"},
        {"hall_of_fame": True, "champion": "fittest"},
    ],
)
def test_a_kind_has_one_champion_and_a_pooled_trial_resumes(learner):
    def train_pooled(out, **overrides):
        settings = SMALL | {"learner": POOLED | learner | overrides}
        return coevo.train("pairs", settings, only="dynamic", out=out, jobs=1, quiet=True)

    for generation in 0, None:
        champion = train_pooled("uninterrupted").champion(generation=generation).genomes
        assert (champion[DRONES] == champion[1]).all()
        assert (champion[::2] == champion[0]).all()
    train_pooled("resumed", generations=1)
    train_pooled("resumed")
    assert read_csv_files("resumed") == read_csv_files("uninterrupted")


def test_a_frozen_agent_stays_out_of_its_pool():
    trial = start_pooled_trial(frozen=["drone_0"], generations=1)
    frozen = trial.champion[1].copy()
    trial.step()
    assert trial.pools == [[0, 1, 3], [2, 4]]
    assert_array_equal(trial.champion[1], frozen)
    assert_array_equal(trial.champion[3], trial.champion[5])


def test_a_pooled_run_supports_diagnosis_crossplay_and_warm_starts():
    settings = SMALL | {"learner": POOLED | {"optimiser": "es"}}
    only = ["dynamic", "G"]
    run = coevo.train("pairs", settings, only=only, out="first", jobs=1, quiet=True)
    rovers = run.select("G").diagnose(samples=64).table.iloc[0]
    assert 0 < rovers["sensitivity"] < 1  # one rover moves G less than the other two do
    assert "dynamic" in str(run.crossplay())
    target = start_pooled_trial(optimiser="es", start_from="first")
    mean = target.scaling.decode_genomes(target.genomes)[DRONES].mean(axis=(0, 1))
    assert_allclose(mean, run.champion("dynamic", trial=0).genomes[1], atol=1e-3)


def test_a_pool_inherits_its_best_policy_and_not_its_first():
    learner = POOLED | {"population": 16, "generations": 100, "frozen": ["drone_0"]}
    settings = {"domain.copies": 3, "trials": 1, "learner": learner}
    run = coevo.train("pairs", settings, only="dynamic", out="first", jobs=1, quiet=True)
    target_learner = {"optimiser": "es", "step_size": 1e-4, "generations": 1, "start_from": "first"}
    trial = coevo.start("pairs", settings | {"learner": POOLED | target_learner}, only="dynamic")
    trial.step()
    assert_allclose(trial.champion[1], run.champion().genomes[3], atol=0.05)


def test_truncation_selection_gives_each_agent_offspring_of_several_parents():
    trial = start_pooled_trial(
        selection="selBest", selection_args={"k": 3}, mutation_rate=0, elites=0
    )
    trial.step()
    assert len(np.unique(trial.genomes[1], axis=0)) > 1


def test_a_pool_is_scaled_to_what_all_its_agents_observe():
    pooled = start_pooled_trial()
    shared = start_pooled_trial(pooled=False, shared_genomes=True)
    separate = start_pooled_trial(pooled=False)
    teams = np.ones((1, 4, pooled.setup.genes), np.float32)
    for trial in pooled, shared, separate:
        trial.scaling.calibrate_inputs(
            teams.repeat(len(trial.genomes), axis=0), np.random.default_rng(0)
        )
    assert_array_equal(
        pooled.scaling.input_statistics, np.tile(shared.scaling.input_statistics, (1, 3, 1))
    )
    assert (
        pooled.scaling.input_statistics[:, :2] != separate.scaling.input_statistics[:, :2]
    ).any()


@pytest.mark.parametrize("senses", [["poi"], ["poi", "drone"]])
def test_agents_that_observe_different_things_have_separate_pools(senses):
    other = {"domain.agents.x": {"kind": "rover", "spawn": {"at": [3, 3]}, "senses": senses}}
    trial = coevo.start("pairs", SMALL | other | {"learner": POOLED | {"test_every": 1}}, only="G")
    trial.step()
    assert trial.pools == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert len(np.unique(trial.champion, axis=0)) == 3


def test_two_kinds_with_equal_interfaces_have_separate_pools():
    twin_agent = {"domain.agents.twin": {"spawn": {"at": [3, 3]}, "senses": ["drone"]}}
    trial = coevo.start("pairs", SMALL | twin_agent | {"learner": POOLED}, only="G")
    assert trial.pools == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_pooling_learns_sooner():
    learner = {"generations": 5}
    final_G = []
    for pooled in False, True:
        trial = coevo.start("pairs", {"learner": learner | {"pooled": pooled}}, only="dynamic")
        final_G.append([trial.step() for _ in range(5)][-1].G)
    assert final_G[0] < 0.9 * 6 < final_G[1]


def test_pooled_and_shared_genomes_cannot_both_be_set():
    with pytest.raises(coevo.InputError, match="choose one of the two"):
        start_pooled_trial(shared_genomes=True)
