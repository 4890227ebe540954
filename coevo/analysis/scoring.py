"""Computing G and each agent's fitness for a trajectory that was recorded elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coevo.config.documents import ConfigSource
from coevo.formats.trajectories import read_positions
from coevo.learners.setup import Setup
from coevo.storage.stored_config import resolve_trusted_study
from domains.core.errors import InputError
from fitness.rollout import NotRecordedError, Rollout, UnavailablePolicies
from fitness.shaping import UnsupportedPotentialError


class Score(NamedTuple):
    """The team reward `G` of one trajectory, and a dict `fitness` with each agent's fitness."""

    G: float
    fitness: dict[str, float]  # by agent


def score(
    config: ConfigSource,
    trajectory: str | Path,
    overrides: Mapping[str, Any] | None = None,
    only: Sequence[str] | None = None,
) -> dict[str, Score]:
    """Compute G and each agent's fitness for a recorded trajectory, under each condition.

    Args:
        config: A preset's name, the path of a TOML file, or a dict of settings.
        trajectory: A CSV file with a row per state, and the columns `NAME_x` and `NAME_y` for each
            agent.
        overrides: Maps dotted keys to new values.
        only: The names of the conditions to score. By default, conditions that cannot be scored
            from a recording, such as those with causal influence, are omitted.

    Returns:
        A dict from each condition's label to its `Score`.

    Raises:
        InputError: The file cannot be read, a condition in `only` cannot be scored, or none can.
    """
    study = resolve_trusted_study(config, overrides, only=only, check=False)
    scores = {}
    last_error = None
    for condition in study.conditions:
        label = study.condition_index.format_label(condition.record)
        try:
            scores[label] = _score_trajectory(condition.setup, Path(trajectory))
        except (NotRecordedError, UnsupportedPotentialError) as error:
            last_error = error
    if last_error and (only or not scores):
        raise last_error
    return scores


def _score_trajectory(setup: Setup, path: Path) -> Score:
    domain = setup.domain
    setup.fitness.check(domain)
    positions = read_positions(path, domain.names, domain.landmark_names)
    try:
        trajectory = domain.build_trajectory(positions)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    is_real = np.arange(trajectory.batch) == 0
    rollout = Rollout(
        trajectory, UnavailablePolicies(), np.zeros(trajectory.batch, int), 1, 1, is_real
    )
    credit = setup.fitness.credit(rollout)[:, 0].tolist()
    return Score(float(rollout.G[0]), dict(zip(domain.names, credit, strict=True)))
