"""The Gridworld: section 5 of Devlin, Yliniemi, Kudenko and Tumer (2014)."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from domains.core.component import Count
from domains.core.errors import InputError
from domains.core.protocol import Landmark
from domains.core.trajectory import Trajectory
from domains.kernels.compiled import callback_kernel
from domains.tabular.rules import (
    G_WITHOUT_AGENT,
    LOCAL_REWARD,
    Heuristic,
    Rules,
    TabularDomain,
    TabularState,
)

Cell = tuple[NonNegativeInt, NonNegativeInt]
_MOVES = np.array([(0, 0), (0, 1), (0, -1), (-1, 0), (1, 0)])  # stay, up, down, left, right
MAX_TABLE_SIZE = 20_000_000


def compute_observation_value(distance: np.ndarray, near: float, far: float) -> np.ndarray:
    """Return the value of observing a POI of value 1 from `distance` (Equation 18)."""
    return np.where(distance <= near, 1, (distance <= far) * np.maximum(distance, near) ** -2)


@callback_kernel
def compute_rewards(
    observation_values: np.ndarray,
    values: np.ndarray,
    cells: np.ndarray,
    presence: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return G of one state, and write each agent's L and G without it (Equations 19 to 22).

    `observation_values` is [cell, poi], and `values` is [poi]. `REWARD_SIGNATURE` describes the
    other arguments.
    """
    for agent in range(len(cells)):
        out[LOCAL_REWARD, agent] = out[G_WITHOUT_AGENT, agent] = 0
    G = 0.0
    for poi in range(len(values)):
        best = 0.0
        second_best = 0.0
        best_agent = 0
        for agent in range(len(cells)):
            reward = values[poi] * observation_values[cells[agent], poi] * (presence[agent] > 0)
            out[LOCAL_REWARD, agent] += reward
            best_agent = agent if reward > best else best_agent
            second_best = max(second_best, min(best, reward))
            best = max(best, reward)
        G += best
        out[G_WITHOUT_AGENT, best_agent] -= best - second_best
    for agent in range(len(cells)):
        out[G_WITHOUT_AGENT, agent] += G
    return G


class Gridworld(TabularDomain):
    """Agents spread out to observe POIs. One POI, drawn at random, is a more valuable prize."""

    scores_last_step: ClassVar[bool] = False
    fast_paths: ClassVar[dict[str, list[str]]] = {"upper_bound": ["team_reward"]}

    size: int = Field(default=10, gt=0, le=1000)
    agents: int = Field(default=4, gt=0, le=100_000)
    starts: list[Cell] = Field(default=[(4, 4), (4, 6), (6, 4), (6, 6)], min_length=1)
    pois: list[Cell] = Field(default=[(1, 1), (1, 8), (8, 1), (8, 8)], min_length=1)
    centre: Cell = (5, 5)
    poi_value: PositiveFloat = 1.0
    prize_value: PositiveFloat = 5.0
    near: PositiveFloat = 2.0
    far: PositiveFloat = 10.0
    cells_per_unit: PositiveFloat = 1.0
    tile: Count = 1
    failure: float = Field(default=0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        for key in "starts", "pois", "centre":
            if np.max(cells := getattr(self, key)) >= self.size:
                raise InputError(
                    f"domain.{key} = {np.array(cells).tolist()} is off the grid, "
                    f"whose cells are 0 to {self.size - 1}"
                )
        if self.size**2 * len(self.pois) > MAX_TABLE_SIZE:
            raise InputError(f"domain.size² × the number of domain.pois is over {MAX_TABLE_SIZE:,}")
        return self

    @cached_property
    def _coordinates(self) -> np.ndarray:
        """The coordinates of each cell: [cell, xy]."""
        return np.indices((self.size, self.size)).reshape(2, -1).T

    @property
    def _tiles_per_side(self) -> int:
        return -(-self.size // self.tile)

    def _to_cell_indices(self, coordinates: np.ndarray) -> np.ndarray:
        return np.asarray(coordinates @ [self.size, 1], np.int32)

    def _compute_distances(self, targets: Sequence[Cell]) -> np.ndarray:
        """Return the Manhattan distances [cell, target], divided by `cells_per_unit`."""
        return np.asarray(
            abs(self._coordinates[:, None] - targets).sum(axis=2) / self.cells_per_unit
        )

    @cached_property
    def rules(self) -> Rules:
        tiles_per_side = self._tiles_per_side
        tile_centres = np.indices((tiles_per_side, tiles_per_side)).reshape(2, -1).T + 0.5
        return Rules(
            start_cells=self._to_cell_indices(np.resize(self.starts, (self.agents, 2))),
            transitions=self._to_cell_indices(
                (self._coordinates[:, None] + _MOVES).clip(0, self.size - 1)
            ),
            failure_probability=self.failure,
            tiles=(self._coordinates // self.tile @ [tiles_per_side, 1]).astype(np.int32),
            features=(2 * tile_centres / tiles_per_side - 1).astype(np.float32),
            reward_constants=np.ascontiguousarray(
                compute_observation_value(self._compute_distances(self.pois), self.near, self.far)
            ),
            reward_kernel=compute_rewards,
        )

    def _compute_poi_values(self, prize_index: int) -> np.ndarray:
        return np.where(np.arange(len(self.pois)) == prize_index, self.prize_value, self.poi_value)

    def sample_task_parameters(self, rng: np.random.Generator) -> np.ndarray:
        return self._compute_poi_values(int(rng.integers(len(self.pois))))

    def decode_tile_indices(self, observations: np.ndarray) -> np.ndarray:
        tiles_per_side = self._tiles_per_side
        return np.asarray(
            [tiles_per_side, 1] @ ((observations + 1) / 2 * tiles_per_side).astype(int)
        )

    @property
    def heuristics(self) -> Mapping[str, Callable[[], Heuristic]]:
        """The potential of Equation 23: an agent's distance from the centre."""
        return {"spread-out": lambda: Heuristic(by_cell=self._compute_distances([self.centre]).T)}

    def positions(self, states: Sequence[TabularState]) -> np.ndarray:
        cells = np.array([state.cells for state in states])
        return self._coordinates[cells].swapaxes(2, 3).astype(np.float32, order="C")

    @property
    def upper_bound(self) -> float:
        max_observation_value = self.rules.reward_constants.max()
        return float(self.steps * self._compute_poi_values(0).sum() * max_observation_value)

    @property
    def landmark_names(self) -> list[str]:
        return [*(f"poi_{index}" for index in range(len(self.pois))), "prize"]

    def landmarks(self, trajectory: Trajectory) -> list[Landmark]:
        """Return the POIs and the prize. A POI is captured once an agent comes within `near`."""
        cells = np.array([state.cells for state in trajectory.states[1:]])
        captured = (self._compute_distances(self.pois) <= self.near)[cells].any(axis=(0, 1)).T
        values = trajectory.states[0].spawns[: len(self.pois)]
        prize_index = (values == self.prize_value).argmax(axis=0)
        coordinates = np.array(self.pois)
        landmarks = [
            Landmark(name, position[:, None].repeat(trajectory.batch, axis=1), 0, is_captured)
            for name, position, is_captured in zip(
                self.landmark_names, coordinates, captured, strict=False
            )
        ]
        is_captured = captured[prize_index, np.arange(trajectory.batch)]
        return [
            *landmarks,
            Landmark("prize", coordinates[prize_index].T, 0, is_captured, is_poi=False),
        ]

    def build_trajectory(self, columns: Mapping[str, np.ndarray]) -> Trajectory:
        paths = np.stack([columns[name] for name in self.names], axis=1)
        if not np.isin(paths, range(self.size)).all():
            raise InputError(f"positions must be integers from 0 to {self.size - 1}")
        prize_position = tuple(columns["prize"][0].tolist()) if "prize" in columns else None
        if prize_position not in self.pois:
            raise InputError(
                "columns prize_x and prize_y must give the position of one of the POIs, "
                f"not {prize_position}"
            )
        values = self._compute_poi_values(self.pois.index(prize_position))[:, None]
        states = [
            TabularState(cells[:, None], t, values)
            for t, cells in enumerate(self._to_cell_indices(paths))
        ]
        return Trajectory(self, states, 1)
