"""The Beach: section 4 of Devlin, Yliniemi, Kudenko and Tumer (2014)."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from domains.core.component import Count
from domains.core.errors import InputError
from domains.core.reference_digests import reference_implementation
from domains.core.trajectory import Trajectory
from domains.kernels.compiled import callback_kernel
from domains.tabular.rules import G_WITHOUT_AGENT, LOCAL_REWARD, Heuristic, Rules, TabularDomain


@reference_implementation("881a1bc83510")
def compute_section_reward(occupancy: np.ndarray, capacity: int) -> np.ndarray:
    """Equation 9: f(x) = x exp(-x / ψ)."""
    return np.asarray(occupancy * np.exp(-occupancy / capacity))


@callback_kernel
def compute_rewards(
    constants: np.ndarray,
    scratch: np.ndarray,
    cells: np.ndarray,
    presence: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return G of one state, and write each agent's L and G without it (Equations 9 to 11).

    The rows of `constants` are f(x) and f(x) - f(x - 1). `REWARD_SIGNATURE` lists the arguments.
    """
    f = constants[0]
    occupancy = scratch.view(np.uint64)
    max_occupancy = np.uint64(len(f) - 1)
    occupancy[:] = 0
    for agent in range(len(cells)):
        occupancy[np.uint32(cells[agent])] += np.uint64(presence[agent])
    G = 0.0
    for section in range(len(occupancy)):
        occupancy[section] = min(occupancy[section], max_occupancy)
        G += f[occupancy[section]]
    for agent in range(len(cells)):
        x = occupancy[np.uint32(cells[agent])]
        out[LOCAL_REWARD, agent] = f[x]
        out[G_WITHOUT_AGENT, agent] = G - constants[1, x]
    return G


class Beach(TabularDomain):
    """Agents move between sections of a beach. A section is best with `capacity` agents on it."""

    scores_last_step: ClassVar[bool] = True
    fast_paths: ClassVar[dict[str, list[str]]] = {
        "upper_bound": ["team_reward", "domains.tabular.beach:compute_section_reward"],
        "optimum": ["team_reward", "step", "domains.tabular.beach:compute_section_reward"],
    }

    steps: Count = 1
    agents: int = Field(default=100, gt=0, le=100_000)
    sections: int = Field(default=5, gt=0, le=1000)
    capacity: Count = 7
    hotels: list[NonNegativeInt] = Field(default_factory=lambda: [1, 3], min_length=1)
    heuristic_value: float = 10.0

    @model_validator(mode="after")
    def _check_hotels(self) -> Self:
        if max(self.hotels) >= self.sections:
            raise InputError(
                f"domain.hotels = {self.hotels}, but the sections are 0 to {self.sections - 1}"
            )
        return self

    def _partition_agents(self, partition_count: int) -> np.ndarray:
        return np.arange(self.agents) * partition_count // self.agents

    @cached_property
    def rules(self) -> Rules:
        sections = np.arange(self.sections, dtype=np.int32)
        moves = np.array([0, -1, 1], np.int32)
        occupancies = np.arange(2 * self.agents + 1.0)  # D++ may double the team
        f = compute_section_reward(occupancies, self.capacity)
        return Rules(
            start_cells=np.array(self.hotels, np.int32)[self._partition_agents(len(self.hotels))],
            transitions=(sections[:, None] + moves).clip(0, self.sections - 1),
            failure_probability=0.0,
            tiles=sections,
            features=np.eye(self.sections, dtype=np.float32),
            reward_constants=np.array([f, np.diff(f, prepend=0)]),
            reward_kernel=compute_rewards,
        )

    def sample_task_parameters(self, rng: np.random.Generator) -> np.ndarray:
        return np.zeros(self.sections)  # nothing is random; the kernel uses these as scratch space

    def decode_tile_indices(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(observations.argmax(axis=0))

    @property
    def heuristics(self) -> Mapping[str, Callable[[], Heuristic]]:
        return {
            "overcrowd-one": self._build_overcrowd_one_potential,
            "middle": lambda: self._build_target_potential(
                np.array([self._get_middle_section("middle")])
            ),
            "spread": lambda: self._build_target_potential(self._partition_agents(self.sections)),
            "overcrowd-all": self._build_overcrowd_all_potential,
        }

    def _build_target_potential(self, sections: np.ndarray) -> Heuristic:
        return Heuristic(
            by_cell=self.heuristic_value * (sections[:, None] == np.arange(self.sections))
        )

    def _get_middle_section(self, heuristic: str) -> int:
        if self.sections % 2 == 0:
            raise InputError(
                f"the potential {heuristic!r} needs a middle section, "
                f"and domain.sections = {self.sections} has none"
            )
        return self.sections // 2

    def _build_overcrowd_one_potential(self) -> Heuristic:
        """Equation 12: send ψ agents to each section, in order, and all the rest to the middle."""
        occupancies = np.full(self.sections, self.capacity)
        occupancies[self._get_middle_section("overcrowd-one")] += self.agents - occupancies.sum()
        if occupancies.min() < 0:
            raise InputError(
                f"the potential 'overcrowd-one' fills {self.sections - 1} sections with "
                f"{self.capacity} agents each, and domain.agents = {self.agents} is too few"
            )
        return self._build_target_potential(np.arange(self.sections).repeat(occupancies))

    def _build_overcrowd_all_potential(self) -> Heuristic:
        """Equation 16: favour any section that has between ψ and 2ψ agents, exclusive."""
        x = np.arange(self.agents + 1)
        return Heuristic(
            by_crowd=self.heuristic_value * ((self.capacity < x) & (x < 2 * self.capacity))
        )

    def occupancy(self, trajectory: Trajectory) -> np.ndarray:
        cells = np.array([state.cells for state in trajectory.states])
        return np.stack(
            [(cells == section).sum(axis=1) for section in range(self.sections)], axis=1
        )

    @cached_property
    def _optimal_occupancies(self) -> np.ndarray:
        """The number of agents in each section that maximises G, with the crowded section first.

        f is concave and then convex, so it is best to crowd one section and fill the rest evenly.
        """
        other_count = self.sections - 1
        crowd_sizes = np.arange(self.agents + 1) if other_count else np.array([self.agents])
        quotient, remainder = np.divmod(self.agents - crowd_sizes, max(other_count, 1))
        f = self.rules.reward_constants[0]
        G = f[crowd_sizes] + remainder * f[quotient + 1] + (other_count - remainder) * f[quotient]
        best_index = G.argmax()
        has_extra_agent = np.arange(other_count) < remainder[best_index]
        return np.append(crowd_sizes[best_index], quotient[best_index] + has_extra_agent)

    @property
    def upper_bound(self) -> float:
        return float(compute_section_reward(self._optimal_occupancies, self.capacity).sum())

    @property
    def optimum(self) -> float | None:
        """The upper bound if the agents can reach the best occupancies in time, or else None."""
        starts = np.sort(self.rules.start_cells)
        for crowded_section in range(self.sections):
            goals = np.arange(self.sections).repeat(
                np.roll(self._optimal_occupancies, crowded_section)
            )
            if abs(goals - starts).max() <= self.steps:
                return self.upper_bound
        return None
