"""One trial of Q-learning."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from coevo.core.records import Arrays
from coevo.learners.protocol import Trial
from coevo.learners.q_learning import kernels
from coevo.learners.q_learning.settings import (
    ACTION_STREAM,
    UNTRAINED_STREAM,
    QSettings,
    get_tabular_domain,
    sample_trial_parameters,
)
from coevo.learners.setup import Setup
from domains.core.metrics import compute_checked_metrics
from domains.core.protocol import Domain
from domains.core.trajectory import Trajectory
from domains.tabular.rules import TabularState

_AGENT_STEPS_PER_CALL = 4_000_000
_HISTORY_COST = 16  # divides the episodes per call if they are recorded, to bound their memory


class QTrial(Trial):
    """A trial of Q-learning. `Q` holds every agent's table, as [agent, tile, action]."""

    def __init__(self, setup: Setup, number: int, settings: QSettings) -> None:
        super().__init__(setup, number)
        self.settings = settings
        self.domain = get_tabular_domain(setup)
        self.has_metrics = bool(self.domain.list_overrides(Domain, "compute_metrics"))
        rules = self.domain.rules
        agent_count = len(self.domain.roster)
        self.signal, self.callback_potentials = settings.build_reward_signal(setup)
        self.Q = np.full(
            (agent_count, len(rules.features), rules.transitions.shape[1]), settings.initial_q
        )
        self.rates = np.array([settings.alpha, settings.epsilon])
        self.rng_counter = self.stream(ACTION_STREAM).bit_generator.random_raw(1)
        self.unlogged_returns = np.zeros(agent_count)  # the returns since the last row of the log
        self.tables = kernels.TransitionTables(
            rules.start_cells,
            rules.transitions,
            rules.failure_probability,
            rules.tiles,
            rules.reward_constants,
            sample_trial_parameters(setup, number),
        )
        self.scratch = kernels.ScratchBuffers.allocate(agent_count, len(rules.transitions))
        self.training_parameters = kernels.TrainingParameters(
            self.domain.steps,
            settings.gamma,
            settings.alpha_decay,
            settings.epsilon_decay,
            settings.decay == "step",
            settings.terminal == "absorbing",
            self.domain.scores_last_step,
            settings.log_every,
        )

    def test_untrained(self) -> None:
        """Record step 0: an episode at learning rate 0, on a copy of Q and a separate stream."""
        G = np.empty(1)
        returns = np.zeros((1, len(self.Q)))
        rates = np.array([0, self.settings.epsilon], float)
        counter = self.stream(UNTRAINED_STREAM).bit_generator.random_raw(1)
        # Potentials affect only what is learnt, so the Python ones need not be called.
        history = self._allocate_history(1)
        self._run_kernel(None, self.Q.copy(), rates, counter, 0, G, returns, history)
        self.append_records("curve", step=np.zeros(1, np.int32), scheduled=[True], G=G)
        self._record_history_metrics(history)

    def _allocate_history(self, episode_count: int) -> np.ndarray:
        """Return the kernel's `history`. It has no episodes if the domain has no metrics."""
        row_count = episode_count if self.has_metrics else 0
        return np.empty((row_count, self.domain.steps, 2, len(self.Q)), np.int32)

    def _record_history_metrics(self, history: np.ndarray) -> None:
        """Add the metrics of the episodes in `history` to the curve, which has their G."""
        if not (batch_size := len(history)):
            return
        domain = self.domain
        task_parameters = sample_trial_parameters(self.setup, self.number)
        spawns = task_parameters[:, None].repeat(batch_size, axis=1)
        cells, choices = history.transpose(2, 1, 3, 0)  # each [step, agent, batch]
        states = [domain.reset(spawns)]
        states += [TabularState(row, t, spawns) for t, row in enumerate(cells, 1)]
        actions = np.zeros((domain.steps, len(self.Q), domain.action_width, batch_size), np.float32)
        actions[:, :, 0] = choices
        self._record_metrics(
            compute_checked_metrics(Trajectory(domain, states, batch_size, actions))
        )

    def _run_kernel(
        self,
        potential_callback: Any,
        Q: np.ndarray,
        rates: np.ndarray,
        counter: np.ndarray,
        *remaining_arguments: Any,
    ) -> None:
        """Call `kernels.train_episodes`, whose last four arguments are `remaining_arguments`."""
        kernels.train_episodes(
            self.domain.rules.reward_kernel,
            potential_callback,
            tuple(range(Q.shape[2])),
            self.tables,
            self.signal,
            self.training_parameters,
            Q.reshape(-1),
            rates,
            counter,
            self.scratch,
            *remaining_arguments,
        )

    def step(self, episodes: int | None = None) -> np.ndarray:
        """Run `episodes` episodes, by default a small batch, and return each one's performance."""
        if episodes is None:
            episode_cost = self.domain.steps * (len(self.Q) + 1000 * len(self.callback_potentials))
            episode_cost *= _HISTORY_COST if self.has_metrics else 1
            episodes = max(
                1, min(_AGENT_STEPS_PER_CALL // episode_cost, self.settings.episodes - self.steps)
            )
        log_interval = self.settings.log_every
        start_step = self.steps
        performance = np.empty(episodes)
        returns = np.zeros(
            ((start_step % log_interval + episodes) // log_interval + 1, len(self.Q))
        )
        returns[0] = self.unlogged_returns
        history = self._allocate_history(episodes)
        with self._open_potential_callback() as potential_callback:
            self._run_kernel(
                potential_callback,
                self.Q,
                self.rates,
                self.rng_counter,
                start_step % log_interval,
                performance,
                returns,
                history,
            )
        self.steps = start_step + episodes
        self.unlogged_returns = returns[-1].copy()
        self.episodes = self.steps
        steps = np.arange(start_step + 1, self.steps + 1, dtype=np.int32)
        self.append_records("curve", step=steps, scheduled=np.ones(episodes, bool), G=performance)
        self._record_history_metrics(history)
        logged_steps = steps[steps % log_interval == 0]
        mean_returns = (returns[:-1] / log_interval).astype(np.float32)
        self.append_records(
            "log",
            step=logged_steps,
            scheduled=np.ones(len(logged_steps), bool),
            fitness=mean_returns,
        )
        if self.steps == self.settings.episodes and self.steps % log_interval:
            final_mean_returns = (self.unlogged_returns / (self.steps % log_interval)).astype(
                np.float32
            )
            self.append_records(
                "log", step=steps[-1:], scheduled=[False], fitness=final_mean_returns[None]
            )
        return performance

    @contextmanager
    def _open_potential_callback(self) -> Iterator[Any]:
        """Yield a C callback that evaluates the Python potentials, or None if there are none.

        An error in a potential is raised when the block ends.
        """
        errors: list[BaseException] = []
        cells = self.scratch.cells.view()
        axes = {"agent": len(self.Q)}
        cells.flags.writeable = False

        def evaluate_potentials() -> None:
            try:
                if not errors:
                    self.scratch.potentials[kernels.CALLBACK_PHI] = sum(
                        potential.check_shape("values", potential.values(self.domain, cells), axes)
                        for potential in self.callback_potentials
                    )
            except BaseException as error:  # an exception cannot pass through compiled code
                errors.append(error)

        yield ctypes.CFUNCTYPE(None)(evaluate_potentials) if self.callback_potentials else None
        if errors:
            raise errors[0]

    def compute_regression_outputs(self) -> Arrays:
        initial_Q = self.Q.copy()
        G = self.step(3)
        updates = (self.Q - initial_Q)[:64].ravel()
        return {"G": G, "Q updates": updates[updates != 0], "rates": self.rates}

    def snapshot(self) -> Arrays:
        arrays = {
            "Q": self.Q,
            "rates": self.rates,
            "stream": self.rng_counter,
            "unlogged": self.unlogged_returns,
        }
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, state: Arrays) -> None:
        self.Q = state["Q"].copy()
        self.rates = state["rates"].copy()
        self.rng_counter = state["stream"].copy()
        self.unlogged_returns = state["unlogged"].copy()
