"""The implementation of `Rollout.compute_influence`: any heuristic's strengths as one array."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np
import psutil
from pydantic import ValidationError

from domains.core.errors import InputError, check_choices
from domains.core.protocol import Domain
from fitness.influence.causal import Causal
from fitness.influence.causal_measure import CausalMeasure
from fitness.protocol import Influence, estimate_strength_bytes, mask_ended_episodes
from fitness.rollout import Rollout

_MAX_UNCHECKED_BYTES = 2**27  # querying the free memory would slow a small rollout
# With these values, coevo must record observations, call `learn` or keep a team's episodes in one
# rollout. It does so only for a heuristic that is a setting of the fitness.
_DECLARED_ONLY_SETTINGS = {"counterfactuals": "model", "sampling": "recorded"}


def compute_influence(
    rollout: Rollout, influence: str | Influence, settings: Mapping[str, Any]
) -> np.ndarray:
    """Return the strengths [influencer, influenced, state, batch], as `Rollout.compute_influence`
    documents."""
    domain = rollout.domain
    if not isinstance(influence, Influence):
        influence = _build_heuristic(influence, settings, domain)
    elif settings:
        raise InputError(
            f"compute_influence got the settings {', '.join(settings)} with an instance of "
            f"{influence.label}, which has its own; pass settings only with a heuristic's name"
        )
    if isinstance(influence, Causal):
        domain.check_counterfactual_support()
    agent_count = len(domain.roster)
    batch_size = rollout.trajectory.batch
    required_bytes = estimate_strength_bytes(domain, batch_size)
    if required_bytes > _MAX_UNCHECKED_BYTES and required_bytes > psutil.virtual_memory().available:
        raise InputError(
            f"compute_influence needs about {required_bytes / 2**30:,.1f} GB for {agent_count:,} "
            f"agents and {batch_size} episodes, which is not available; lower the domain's "
            "`batch_limit` or the number of agents"
        )
    shape = agent_count, agent_count, len(rollout.trajectory.states), batch_size
    strengths = np.zeros(shape, np.float32)
    influences = influence.measure_pairs(rollout, ~np.eye(agent_count, dtype=bool))
    for incoming in mask_ended_episodes(rollout, influences):
        strengths[incoming.influencers, incoming.influenced] = incoming.get_strengths()
    return strengths


def _build_heuristic(name: Any, settings: Mapping[str, Any], domain: Domain) -> Influence:
    """Return the built-in heuristic `name`, with `settings` spelt as in a `[fitness]` table."""
    check_choices("compute_influence", [str(name)], Influence.builtins, "built-in heuristic")
    cls = resolve_name(Influence.builtins[name])
    measure_keys = list(CausalMeasure.model_fields) if issubclass(cls, Causal) else []
    own_keys = [key for key in cls.model_fields if key != "c"]
    check_choices(f"compute_influence({name!r})", settings, own_keys + measure_keys, "setting")
    for key, value in _DECLARED_ONLY_SETTINGS.items():
        if settings.get(key) == value:
            raise InputError(
                f"compute_influence: {key}={value!r} must be known before training. Give your "
                f"fitness the setting `influence: coevo.Influence`, set fitness.{key} in the "
                "config, and call `rollout.compute_influence(influence)`"
            )
    values = {key: settings[key] for key in own_keys if key in settings}
    if measure_keys:
        values["c"] = {key: settings[key] for key in measure_keys if key in settings}
    try:
        heuristic: Influence = cls(**values)
    except ValidationError as error:
        details = error.errors()[0]
        setting = "".join(f"{key}={settings[key]!r}: " for key in settings if key in details["loc"])
        reason = details["msg"].removeprefix("Value error, ")
        raise InputError(f"compute_influence({name!r}): {setting}{reason}") from None
    heuristic.check(domain)
    return heuristic
