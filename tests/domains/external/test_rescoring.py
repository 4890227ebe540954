"""With a `team_reward` hook, counterfactuals rescore the recorded states."""

from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from domains.external.pettingzoo_domain import PettingZoo
from domains.external.step_counter import get_simulator_step_count
from tests.domains.external.counter_environment import CounterEnv, evaluate_teams, make_config
from tests.domains.external.fake_environments import (
    TIME_LIMIT,
    GymnasiumLine,
    LineOptions,
    PettingZooLine,
    make_line_table,
)
from tests.support import build_setup, make_random_genomes, run_rollout


class RewardBuffer:
    """A mixin that writes each step's rewards to one array, in place."""

    def reset_state(self, seed):
        super().reset_state(seed)
        self.rewards = np.zeros(2)

    def apply_actions(self, actions):
        rewards, is_over = super().apply_actions(actions)
        self.rewards[:] = rewards * [1, self.t <= self.options.termination_step]
        return rewards, is_over


class BufferedPettingZooLine(RewardBuffer, PettingZooLine):
    pass


class BufferedGymnasiumLine(RewardBuffer, GymnasiumLine):
    pass


gymnasium.register("BufferedLine-v0", BufferedGymnasiumLine, max_episode_steps=TIME_LIMIT)
LINE_ENVS = {"pettingzoo": BufferedPettingZooLine, "gymnasium": "BufferedLine-v0"}
# Each is a `save_state` whose result aliases the environment, and the function that unpacks it.
STATE_FORMATS = {
    "array": (lambda env: env.rewards, lambda state: state),
    "nested": (lambda env: {"a": [(env.rewards[:],)]}, lambda state: state["a"][0][0]),
    "object": (lambda env: SimpleNamespace(rewards=env.rewards), lambda state: state.rewards),
}


@pytest.mark.parametrize(
    ("library", "state_format", "termination_step"),
    [("pettingzoo", "array", 3), ("pettingzoo", "object", 99), ("gymnasium", "nested", 99)],
)
def test_fitnesses_rescore_episodes_of_different_lengths(library, state_format, termination_step):
    save_state, get_rewards = STATE_FORMATS[state_format]

    def team_reward(states, presence):
        assert presence.shape == (len(states), 2)
        return (np.array(list(map(get_rewards, states))) * presence**2).sum() / 2

    options = LineOptions(goal_distance=1.9, termination_step=termination_step)
    hooks = {"env": LINE_ENVS[library], "save_state": save_state, "team_reward": team_reward}
    domain = make_line_table(library, options) | hooks
    for name in "D", "Shapley", "D++":
        setup = build_setup({"domain": domain, "fitness": {"type": name}})
        genomes = make_random_genomes(setup, 4) * np.float32([3, 1, 0.1, 0.3])[:, None]
        rollout = run_rollout(setup, genomes)
        assert np.ptp(rollout.lengths) > 1
        step_count = get_simulator_step_count()
        credit = setup.fitness.credit(rollout)
        D = rollout.rewards.sum(axis=0) / 2
        assert_allclose(credit, np.maximum(D, 3 * D) if name == "D++" else D)
        assert get_simulator_step_count() == step_count
        assert rollout.trajectory.replayed == 0


class AdditiveEnv(CounterEnv):
    def reset(self, seed=None, options=None):
        self.actions = np.zeros(2)
        return super().reset()

    def step(self, actions):
        self.actions[:] = np.ravel([*actions.values()])
        return super().step(actions)


def save_actions(env):
    return env.actions


def sum_actions(states, presence):
    return (np.array(states) * presence).sum() / 2


def make_additive_config(**hooks):
    return make_config(
        AdditiveEnv, **{"save_state": save_actions, "team_reward": sum_actions} | hooks
    )


def pop_last_state(states, presence):
    return sum_actions([state.pop() if len(state) > 1 else state[0] * 0 for state in states], 1)


def zero_absent_agents(states, presence):
    for state, counts in zip(states, presence, strict=True):
        state *= counts
    return sum_actions(states, 1)


def add_noise_if_absent(states, presence):
    return sum_actions(states, presence) + np.random.default_rng().random() * (not presence.all())


def overwrite_absent_agents(states, presence):
    for state, counts in zip(states, presence, strict=True):
        state["actions"] = state["actions"] * counts
    return sum_actions([state["actions"] for state in states], 1)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"team_reward": lambda states, presence: {}["x"]}, r"KeyError: 'x' \(test_rescoring.py"),
        ({"team_reward": lambda states: 0}, "team_reward raised TypeError.*2 were given"),
        ({"team_reward": lambda states, presence: np.zeros(2)}, r"one number.*shape \(2,\)"),
        ({"team_reward": lambda states, presence: None}, "team_reward must return.*None"),
        ({"team_reward": lambda *args: 2 * sum_actions(*args)}, "averaged over its 2 agents"),
        ({"team_reward": lambda states, presence: sum_actions(states, 1)}, "ignores `presence`"),
        (
            {"team_reward": lambda s, presence: sum_actions(s, 1) if presence.any() else np.nan},
            "team_reward returned nan.*no agent is present",
        ),
        ({"team_reward": add_noise_if_absent}, "team_reward .* must be deterministic"),
        (
            {
                "team_reward": overwrite_absent_agents,
                "save_state": lambda env: {"actions": env.actions},
            },
            "team_reward .* must not modify `states`",
        ),
        ({"team_reward": zero_absent_agents}, "team_reward raised ValueError.*read-only"),
        (
            {"team_reward": pop_last_state, "save_state": lambda env: [env.actions] * 2},
            "team_reward",
        ),
        ({"save_state": lambda env: env.missing}, "save_state raised AttributeError"),
        ({"save_state": lambda env: (x for x in ())}, "save_state returned.*cannot be copied"),
        ({"save_state": None}, "team_reward needs domain.save_state"),
        ({"load_state": lambda env, state: 1 / 0}, "load_state raised ZeroDivisionError"),
    ],
)
def test_an_invalid_hook_is_named_before_training(hooks, message):
    with pytest.raises(coevo.InputError, match=message):
        build_setup(make_additive_config(**hooks))


@pytest.mark.parametrize("reads_presence", [True, False])
def test_a_reward_that_random_actions_never_obtain_is_accepted(reads_presence, caplog):
    class SparseEnv(AdditiveEnv):
        def compute_reward(self, action):
            return 0.0

    def team_reward(states, presence):
        return 0 * presence.sum() if reads_presence else 0

    build_setup(make_additive_config(team_reward=team_reward), {"domain.env": SparseEnv})
    assert ("did not read `presence`" in caplog.text) != reads_presence


def test_a_disagreement_that_only_training_reaches_is_an_error():
    def team_reward(states, presence):
        return sum_actions(states, presence) + (not np.any(states))

    setup = build_setup(make_additive_config(team_reward=team_reward), {"fitness.type": "D"})
    with pytest.raises(coevo.InputError, match="returned 1 with every agent present, but G is 0"):
        setup.fitness.credit(run_rollout(setup, 0 * make_random_genomes(setup, 2)))


def test_rounding_in_the_hook_gives_no_credit_to_an_agent_that_it_ignores():
    def team_reward(states, presence):
        return np.float32(sum_actions(states, presence[:, :1]))

    _, D = evaluate_teams(
        AdditiveEnv, {"type": "D"}, save_state=save_actions, team_reward=team_reward
    )
    assert D[0].all()
    assert not D[1].any()


def test_rescoring_needs_neither_null_actions_nor_repeatable_episodes():
    class UnseededEnv(AdditiveEnv):
        agent_action_space = gymnasium.spaces.Box(1, 2, (1,))

        def get_observation(self):
            return np.random.default_rng().random(2, np.float32)

    hooks = {"save_state": save_actions, "team_reward": sum_actions}
    rollout, D = evaluate_teams(UnseededEnv, {"type": "D"}, **hooks)
    assert_allclose(D, rollout.rewards.sum(axis=0) / 2)
    with pytest.raises(coevo.InputError, match="does not repeat an episode"):
        build_setup(make_config(UnseededEnv, {"type": "D_IND", "influence": "causal"}, **hooks))


def test_a_domain_object_takes_the_hooks_by_their_setting_names():
    domain = PettingZoo(env=AdditiveEnv, save_state=save_actions, team_reward=sum_actions)
    config = {"domain": domain.model_copy(update={"steps": 3}), "fitness": {"type": "D++"}}
    assert build_setup(config).domain.team_reward_hook is sum_actions


HOOK_SOURCE = """
import numpy as np
def save_state(env): return env.actions
def team_reward(states, presence): return (np.array(states) * presence).sum() / 2
def positions(env): return np.zeros((2, 2))
"""


@pytest.mark.parametrize("setting", ["save_state", "team_reward", "positions"])
def test_an_edit_to_a_hooks_file_stops_a_resume(setting):
    path = Path("hooks.py")
    path.write_text(HOOK_SOURCE)
    config = make_additive_config(**{setting: f"hooks.py:{setting}"})
    coevo.train(config, out="run", jobs=1, quiet=True)
    path.write_text(HOOK_SOURCE.replace("/ 2", "* 0.5"))
    with pytest.raises(coevo.InputError, match=r"hooks\.py has changed"):
        coevo.train(config, {"learner.generations": 2}, out="run", jobs=1, quiet=True)


def test_an_edit_to_a_hook_object_stops_a_resume():
    def train(source):
        names = {"__name__": "__main__"}
        exec(source, names)
        config = make_additive_config(team_reward=names["team_reward"])
        return coevo.train(config, out="run", jobs=1, quiet=True)

    first_results = train(HOOK_SOURCE)
    assert_array_equal(train(HOOK_SOURCE).trials["final"], first_results.trials["final"])
    with pytest.raises(coevo.InputError, match="team_reward"):
        train(HOOK_SOURCE.replace("* presence", "* presence**2"))


def test_the_tolerance_scales_with_rewards_that_cancel():
    class AlternatingEnv(AdditiveEnv):
        def compute_reward(self, action):
            return super().compute_reward(action) + 1000 * (-1) ** self.t

    def build_with_error(error):
        config = make_additive_config(team_reward=lambda *args: sum_actions(*args) + error)
        return build_setup(config, {"domain.env": AlternatingEnv})

    build_with_error(0.5)  # the tolerance is about 0.01% of 6,000
    with pytest.raises(coevo.InputError, match="with every agent present"):
        build_with_error(0.7)
