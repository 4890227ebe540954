"""The scorer with which the regression check runs a generation."""

import numpy as np

from coevo.core.records import ROUNDING_KEY, Arrays
from coevo.learners.evaluation import Scores, count_episodes_per_team, sample_learned_state
from coevo.learners.protocol import Trial
from coevo.rollouts.runner import BatchLayout, roll_out, sample_spawns

SAMPLED_TEAM_COUNT = 16


class RegressionScorer:
    """Returns synthetic scores, and simulates only a sample of the first round's teams.

    Synthetic scores need no simulator and are equal on all machines, whereas rounding in real
    scores can change which members are selected.

    Attributes:
        sample: The simulated teams' `G` and `fitness`, and what the fitness learnt from them.
        episode_counts: The episodes per team that each round requested.
    """

    def __init__(self, trial: Trial, spawn_rng: np.random.Generator, max_episodes: int) -> None:
        self.trial = trial
        self.spawn_rng = spawn_rng
        self.max_episodes = max_episodes
        self.score_rng = np.random.default_rng(0)
        self.sample: Arrays = {}
        self.episode_counts: list[int] = []

    def score(
        self, teams: np.ndarray, spawns: np.ndarray, groups: np.ndarray | None = None
    ) -> Scores:
        """Return random scores for `teams` [agent, team, gene]. See `Trial.score`."""
        if not self.sample:
            sample_size = self.trial.setup.max_sample_episodes or SAMPLED_TEAM_COUNT
            self.sample = self._simulate_teams(np.ascontiguousarray(teams[:, :sample_size]))
        agent_count, team_count, _ = teams.shape
        episode_count = count_episodes_per_team(spawns, groups)
        self.episode_counts.append(episode_count)
        # Independent scores lower the reliability, so the offspring depend on the step multiplier.
        credit = self.score_rng.random((agent_count, episode_count, team_count))
        return Scores(credit, credit[0], np.ones(agent_count), {}, {}, 0)

    def test(self, team: np.ndarray, scheduled: bool = True) -> float:
        """Return 0 as the held-out G of `team`, without simulating it."""
        return 0.0

    def _simulate_teams(self, teams: np.ndarray) -> Arrays:
        setup = self.trial.setup
        domain = setup.domain
        is_expensive = setup.max_sample_episodes or len(teams) * domain.steps >= 20_000
        episode_count = min(self.max_episodes, 1 if is_expensive else 8)
        spawns = sample_spawns(domain, self.spawn_rng, episode_count)
        layout = BatchLayout(teams.shape[1], episode_count, domain.batch_multiple)
        rollout = roll_out(
            domain, setup.policy, teams, spawns, layout, **self.trial.get_rollout_context()
        )
        last_outputs = rollout.policies.outputs[len(rollout.actions) - 1, :16]
        return {
            "fitness": layout.unpack_batch(setup.fitness.credit(rollout)).astype(np.float32),
            "G": layout.unpack_batch(rollout.G),
            **sample_learned_state(rollout, setup.fitness),
            ROUNDING_KEY: layout.unpack_batch(last_outputs),
        }
