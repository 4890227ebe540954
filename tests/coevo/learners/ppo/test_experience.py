"""How the rollouts of a batch become PPO's data."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from coevo.learners.evaluation import Block, score_teams
from coevo.learners.ppo.experience import Experience, read_experience
from coevo.rollouts.runner import BatchLayout
from tests.coevo.learners.ppo.support import start_trial
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.fitness.fake_domains import TerminalWalkers


class StoppingWalkers(TerminalWalkers):
    """The rollout stops once all of its episodes have ended."""

    def is_over(self, state):
        return bool((state[0, 2, 0] <= 0).all())


def run_blocks(trial, spawns, block_size):
    """Return the `Experience` of noisy episodes from `spawns`, in blocks of `block_size`."""
    domain = trial.setup.domain
    episode_count = spawns.shape[-1]
    shape = domain.steps, len(domain.roster), domain.action_width, episode_count
    context = {"exploration_noise": np.random.default_rng(1).standard_normal(shape, np.float32)}
    layout = BatchLayout(1, block_size, domain.batch_multiple)
    blocks = [Block(0, start, layout) for start in range(0, episode_count, block_size)]
    scores = score_teams(trial.setup, blocks, trial.champion[:, None], spawns, context)
    return read_experience(scores.collected)


def test_blocks_that_end_at_different_steps_give_the_experience_of_one_block():
    trial = start_trial({"type": StoppingWalkers, "agent_count": 2, "steps": 6})
    lengths = np.array([1, 2, 5, 3, 3, 3])
    spawns = trial.setup.domain.spawn(np.random.default_rng(0), len(lengths))
    spawns[:, 2] = lengths
    expected, actual = (run_blocks(trial, spawns, block_size) for block_size in (6, 2))
    is_running = np.arange(5) < lengths[:, None]
    assert_array_equal(actual.is_running, is_running)
    assert_array_equal(actual.is_acting.any(axis=-1), is_running)
    assert_array_equal(actual.rewards.any(axis=-1), np.arange(1, 6) == lengths[:, None])
    for name, *arrays in zip(Experience._fields, actual, expected, strict=True):
        assert_allclose(*(array[is_running] for array in arrays), atol=1e-6, err_msg=name)


def test_each_step_has_the_observations_and_the_mask_that_preceded_its_actions():
    trial = start_trial(
        make_line_table("pettingzoo", LineOptions(is_discrete=True, has_masks=True))
    )
    experience = run_blocks(trial, np.arange(1), block_size=1)
    steps = np.arange(7)
    is_allowed = np.arange(3) != 1 + steps[:, None] % 2
    for agent in range(2):
        assert_allclose(3 * experience.observations[0, :, agent, 2], steps, atol=1e-5)
        assert_array_equal(experience.is_allowed[0, :, agent], is_allowed)
