"""Computes G and its counterfactuals, choosing the right scoring kernel for each table of POIs."""

import numpy as np

from domains.core.presence import Counterfactuals
from domains.core.trajectory import Trajectory
from domains.rover.kernels import closest, nearest, running
from domains.rover.kernels.counterfactual_table import build_counterfactual_table
from domains.rover.layout import Layout


class TeamRewardEvaluator:
    """The compiled form of `RoverDomain.team_reward`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.settings = layout.settings
        self.scorers = np.flatnonzero(layout.can_capture)
        self.general_poi_sets = []
        records = []
        for poi_set in layout.poi_sets:
            group = poi_set.group
            power = (
                closest.DISTANCE_EXPONENTS.get(group.worth)
                if isinstance(group.worth, str)
                else None
            )
            if power is None or group.coupling != 1 or group.drift or self.settings.score == "sum":
                self.general_poi_sets.append(poi_set)
            else:
                parameters = power, group.capture_radius, self.settings.min_distance
                records += [(index, *parameters) for index in poi_set.poi_indices]
        self.closest_approach_pois = np.array(sorted(records), closest.POI_DTYPE)

    def __call__(self, trajectory: Trajectory, counterfactuals: Counterfactuals) -> np.ndarray:
        """Return G with no change, and then under each counterfactual:
        [1 + counterfactual, batch]."""
        settings = self.settings
        positions = trajectory.lane_positions
        poi_states = self._get_poi_states(trajectory)
        first_state = len(positions) - 1 if settings.score == "final" else 0
        out = np.zeros((1 + counterfactuals.size, positions.shape[3]), np.float32)
        common_arguments = positions, first_state, build_counterfactual_table(counterfactuals), out
        if len(self.closest_approach_pois):
            closest.add_scores(
                self.closest_approach_pois, poi_states[0], self.scorers, *common_arguments
            )
        for poi_set in self.general_poi_sets:
            set_states = poi_states if poi_set.group.drift else poi_states[:1]
            nearest.add_scores(
                poi_set,
                settings.min_distance,
                settings.score == "sum",
                set_states,
                *common_arguments,
            )
        return _add_base_scores(out)

    def compute_running_scores(
        self, trajectory: Trajectory, counterfactuals: Counterfactuals, score: str
    ) -> np.ndarray:
        """Return G up to each state, as [state, 1 + counterfactual, batch], with `score` in place
        of the domain's setting of that name."""
        positions = trajectory.lane_positions
        poi_states = self._get_poi_states(trajectory)
        table = build_counterfactual_table(counterfactuals)
        out = np.zeros((len(positions), 1 + counterfactuals.size, positions.shape[3]), np.float32)
        for poi_set in self.layout.poi_sets:
            set_states = poi_states if poi_set.group.drift else poi_states[:1]
            running.add_running_scores(
                poi_set, self.settings.min_distance, score, set_states, positions, table, out
            )
        return _add_base_scores(out)

    def _get_poi_states(self, trajectory: Trajectory) -> np.ndarray:
        """Return the POIs [state or 1, poi, (x, y, value), batch], after checking their shape."""
        poi_states: np.ndarray = trajectory.states[0].buffers.pois
        state_count = len(trajectory.states)
        if 1 < len(poi_states) < state_count or poi_states.shape[1] != len(self.layout.pois):
            raise ValueError(
                f"`trajectory` has {poi_states.shape[1]} POIs in {len(poi_states)} of "
                f"{state_count} states; expected {len(self.layout.pois)} in 1 or all states"
            )
        return poi_states


def _add_base_scores(out: np.ndarray) -> np.ndarray:
    """Return `out` [..., row, batch], with G in row 0 added to the changes in the other rows.

    Adding in float64 keeps G's float32 rounding error out of D.
    """
    scores = out.astype(np.float64)
    scores[..., 1:, :] += scores[..., :1, :]
    return scores
