"""The source of a warm start, in which a trial begins from the genomes of another run's trial."""

import os
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from domains.core.component import Settings

NO_SOURCE_AGENT = -1  # the source index of an agent whose kind the source trial did not train


class StartFrom(Settings):
    """The `start_from` setting: the `run` directory, and filters that select its conditions."""

    run: str
    only: str | list[str] | None = None
    where: dict[str, Any] = Field(default_factory=dict)
    # The source condition and task to prefer. The config sets them to those of the new condition.
    namesake: str | None = None
    home_world: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _parse_path_shorthand(cls, value: Any) -> Any:
        table = value if isinstance(value, dict) else {"run": value}
        is_path = isinstance(table.get("run"), str | os.PathLike)
        return table | {"run": os.path.normpath(table["run"])} if is_path else table


class WarmStartGenomes(NamedTuple):
    """The unscaled genomes that the source trial ended with, and which agent inherits which."""

    members: np.ndarray  # [source agent, member, gene]
    champion: np.ndarray  # [source agent, gene]
    stand_ins: np.ndarray  # [new agent]: the index of its source agent, or NO_SOURCE_AGENT
