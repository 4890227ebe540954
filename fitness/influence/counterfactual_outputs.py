"""The policy outputs of influenced agents after their influencers take counterfactual actions.

The outputs come either from simulation or from the learnt observation model.
"""

import numpy as np

from domains.core.reference_digests import is_reference_modified, reference_implementation
from domains.core.trajectory import BranchResponder
from fitness.models.observation_model import predict_observation_change
from fitness.rollout import Rollout


def find_independent_groups(pairs: np.ndarray, reach: np.ndarray) -> list[list[int]]:
    """Split the influencers into groups whose actions can be replaced in a single simulation.

    No influencer in a group can affect an agent on which another's influence is measured. `pairs`
    and `reach` are bool [k, j].
    """
    can_affect = reach | np.eye(len(reach), dtype=bool)
    groups: list[tuple[list[int], np.ndarray, np.ndarray]] = []
    for k in np.flatnonzero(pairs.any(axis=1)).tolist():
        for members, is_measured, is_affected in groups:
            if not ((is_measured & can_affect[k]) | (is_affected & pairs[k])).any():
                members.append(k)
                is_measured |= pairs[k]
                is_affected |= can_affect[k]
                break
        else:
            groups.append(([k], pairs[k].copy(), can_affect[k].copy()))
    return [members for members, _, _ in groups]


@reference_implementation("7240de0a6ad8")
def simulate_outputs(
    rollout: Rollout,
    influencers: np.ndarray,
    influenced: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    horizon: int,
    out: np.ndarray,
) -> None:
    """Write into `out` what the `influenced` agents would output at `states`, if the `influencers`
    had taken `actions` for the previous `horizon` steps.

    `influencers` and `influenced` are [pair]. `actions` and `out` are
    [sample, state, agent, action, batch], and the agent axis of `actions` has one row for each
    distinct influencer.
    """
    group = np.unique(influencers)
    respond = rollout.policies.branch_responder
    if respond and horizon == 1 and not is_reference_modified(f"{__name__}:simulate_outputs"):
        _run_compiled_branches(respond, rollout, group, influenced, states, actions, out)
        return
    branch = rollout.domain.branch
    for state_index, t in enumerate(states.tolist()):
        start = max(t - horizon, 0)
        joint_actions = rollout.actions[start:t].copy()
        for sample_index in range(len(actions)):
            joint_actions[:, group] = actions[sample_index, state_index]
            state = branch(rollout.trajectory, start, joint_actions)
            rollout.policies.respond(state, t, influenced, out[sample_index, state_index])


def _run_compiled_branches(
    respond: BranchResponder,
    rollout: Rollout,
    group: np.ndarray,
    influenced: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    out: np.ndarray,
) -> None:
    """The fast path of `simulate_outputs` for a `horizon` of 1. `group` has the distinct
    influencers."""
    joint_actions = rollout.actions[states - 1]
    for sample_actions, sample_outputs in zip(actions, out, strict=True):
        joint_actions[:, group] = sample_actions
        respond(states - 1, joint_actions, influenced, sample_outputs)


def predict_outputs(
    rollout: Rollout,
    influencers: np.ndarray,
    influenced: np.ndarray,
    states: np.ndarray,
    actions: np.ndarray,
    out: np.ndarray,
) -> None:
    """Do the same as `simulate_outputs` for one step, with the model's predicted observations."""
    observations = rollout.observations[states][None].repeat(len(actions), axis=0)
    for k, j, row in zip(influencers, influenced, np.unique_inverse(influencers)[1], strict=True):
        change = predict_observation_change(rollout, k, j, states, actions[:, :, row])
        observations[:, :, j, : change.shape[2]] += change
    for sample_index, state_index in np.ndindex(observations.shape[:2]):
        index = sample_index, state_index
        rollout.policies.react(observations[index], states[state_index], influenced, out[index])
