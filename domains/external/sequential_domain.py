"""The base class of the PettingZoo and Gymnasium domains, with the hooks that they share."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from domains.core.component import EXECUTION_ONLY, Count
from domains.core.errors import InputError
from domains.core.protocol import Landmark
from domains.core.trajectory import Trajectory
from domains.external import replays
from domains.external.copy_check import can_branch_from_copies
from domains.external.domain import ExternalDomain
from domains.external.equivalence_check import RESTORE_MISMATCH
from domains.external.landmarks import replay_landmarks
from domains.external.random_episodes import SEEDS, sample_random_actions
from domains.external.rescoring import check_team_reward, get_rescorer
from domains.external.sequential import SequentialAdapter
from domains.external.simulator import Simulator


class SequentialDomain(ExternalDomain):
    """An external environment that is not batched. A subclass defines `make_env`."""

    steps: Count = 1000
    save_state: Callable[..., Any] | None = None
    load_state: Callable[..., Any] | None = None
    # These settings have the names of methods of `Domain`, so their fields need aliases.
    positions_hook: Callable[..., Any] | None = Field(default=None, alias="positions")
    team_reward_hook: Callable[..., Any] | None = Field(default=None, alias="team_reward")
    landmarks_hook: Annotated[Callable[..., Any] | None, EXECUTION_ONLY] = Field(
        default=None, alias="landmarks"
    )

    @abstractmethod
    def make_env(self, **extra_args: Any) -> Any:
        """Return a new environment, created with `args` and `extra_args`."""

    def make_reference(self) -> SequentialAdapter:
        for setting, hook in (
            ("load_state", self.load_state),
            ("team_reward", self.team_reward_hook),
        ):
            if hook and not self.save_state:
                raise InputError(f"domain.{setting} needs domain.save_state, which is not set")
        return SequentialAdapter(
            self.make_env,
            self.save_state,
            self.load_state,
            self.positions_hook,
            records_states=bool(self.team_reward_hook),
        )

    def list_simulator_factories(self) -> list[Callable[[], Simulator]]:
        def make_simulator() -> Simulator:
            simulator = self.make_reference()
            # The first call is in the equivalence check, just after the reference's episodes.
            simulator.isolates_rng = self._check_results.setdefault(
                "uses_global_rng", cast(SequentialAdapter, self.reference).has_used_global_rng
            )
            return simulator

        return [make_simulator]

    def get_error_hint(self, reason: str) -> str:
        if reason.startswith(RESTORE_MISMATCH):
            return (
                "domain.load_state does not restore all the state that a step changes, or the "
                "saved state shares mutable objects with the environment"
            )
        return super().get_error_hint(reason)

    @property
    def is_batched(self) -> bool:
        return False

    @cached_property
    def can_copy(self) -> bool:
        check = partial(can_branch_from_copies, self.episode_runner)
        return not self.load_state and self._run_check_once("copies", check)

    @property
    def has_renderer(self) -> bool:
        return not self.positions_hook or cast(SequentialAdapter, self.reference).declares_renderer

    def _check_settings(self) -> None:
        super()._check_settings()
        if self.landmarks_hook and not self.has_positions:
            raise InputError("domain.landmarks needs domain.positions, which is not set")
        if self.landmarks_hook and not self.adapter_selection.is_repeatable:
            raise InputError(
                "domain.landmarks is called in a replay, but the environment does not repeat an "
                "episode from the same seed and actions; seed all its random generators in "
                "`reset`, or unset domain.landmarks"
            )
        if not (self.team_reward_hook or self.landmarks_hook):
            return
        # `team_reward` needs complete episodes, while one step validates `landmarks`.
        step_count = self.steps if self.team_reward_hook else 1
        actions = sample_random_actions(self.episode_runner, step_count)
        states = replays.replay_states(self, SEEDS, actions)
        if self.team_reward_hook:
            check_team_reward(self.team_reward_hook, Trajectory(self, states, len(SEEDS)))
        self.landmarks(Trajectory(self, states[:2], len(SEEDS)))

    def check_rescoring_support(self) -> None:
        if not self.team_reward_hook:
            super().check_rescoring_support()

    def _compute_counterfactual_G(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        if not self.team_reward_hook:
            return super()._compute_counterfactual_G(trajectory, presence)
        return get_rescorer(self.team_reward_hook, trajectory).compute_G(presence)

    def _compute_running_G(self, trajectory: Trajectory, presence: np.ndarray) -> np.ndarray:
        if not self.team_reward_hook:
            return super()._compute_running_G(trajectory, presence)
        return get_rescorer(self.team_reward_hook, trajectory).compute_running_G(presence)

    @property
    def useful_copies(self) -> int | None:
        return len(self.roster) - 1 if self.team_reward_hook else None

    @property
    def has_landmarks(self) -> bool:
        return bool(self.landmarks_hook or self.list_overrides(SequentialDomain, "landmarks"))

    def landmarks(self, trajectory: Trajectory) -> list[Landmark]:
        if not self.landmarks_hook:
            return []
        return replay_landmarks(self.landmarks_hook, trajectory.states[-1])
