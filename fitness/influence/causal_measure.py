"""Causal influence, Equation 3 of the influence paper, for deterministic policies.

The measure needs only observations and actions, so it works in any domain and with any policy.
"""

import math
from collections.abc import Callable
from itertools import batched
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from domains.core.component import Count
from domains.core.errors import InputError
from domains.core.protocol import Domain
from domains.kernels.lanes import allocate_aligned
from fitness.fallbacks import record_fallback
from fitness.influence.counterfactual_actions import SAMPLERS, UniformSampler
from fitness.influence.counterfactual_outputs import (
    find_independent_groups,
    predict_outputs,
    simulate_outputs,
)
from fitness.models.accuracy import MIN_ACCURACY, compute_accuracy, compute_moments
from fitness.models.observation_model import (
    collect_steps,
    estimate_model_bytes,
    has_model,
    is_fit_due,
    update_models,
)
from fitness.protocol import CreditComponent
from fitness.rollout import Arrays, Rollout

_RNG_STREAM = 1  # the key of a random stream separate from `rollout.rng`, which plug-ins use
_CPU_CACHE_FLOATS = 2**17  # how many floats fit in a core's cache
_MAX_FLOATS_PER_CALL = 2**24  # of counterfactual actions, in one call of a native responder
_VALIDATION_PROBES = 8  # states per episode at which the model is compared with simulation
_ACCURACY_MOMENTS_KEY = "model_accuracy.moments"


class CausalMeasurement(NamedTuple):
    """The causal influence c of some pairs of agents, at the states where it was measured."""

    influencers: np.ndarray  # [pair]
    influenced: np.ndarray  # [pair]
    states: np.ndarray  # [measured state]: indices into the trajectory's states
    c: np.ndarray  # [pair, measured state, batch]; 0 where `is_measured` is False
    is_measured: np.ndarray  # bool [measured state, batch]: where each episode was measured


class _ActionSpaceGroup(NamedTuple):
    """The pairs of a measurement whose influenced agents have the same action space."""

    is_discrete: bool
    width: int
    rows: np.ndarray  # [pair]: indices into the measurement's pairs
    influenced: np.ndarray  # [pair]


def compute_gaussian_divergence(
    actual: np.ndarray, counterfactual: np.ndarray, smoothing: float, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return c for a continuous agent, and how far each sample moved its output, from 0 to 1.

    c = -ln(mean over m = 0..M of exp(-|μ_0 - μ_m|² / 2σ²)). `actual` is μ_0, as
    [..., action, batch]. `counterfactual` is [sample, ..., action, batch], and is overwritten.
    """
    counterfactual -= actual
    exponents = np.einsum("...ab,...ab->...b", counterfactual, counterfactual)
    exponents *= np.float32(-0.5 / smoothing**2)
    # The floor of -80 avoids denormal floats, which are slow.
    overlap = np.exp(np.maximum(exponents, -80, out=exponents), out=exponents)
    overlap_sum = 1 + overlap.sum(axis=0) * (sample_count // len(counterfactual))
    return np.log((sample_count + 1) / overlap_sum), 1 - overlap


def compute_softmax_divergence(
    actual: np.ndarray, counterfactual: np.ndarray, sample_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return c for a discrete agent, and how far each sample moved its softmax, from 0 to 1.

    c is the KL divergence from the actual softmax to the mean of all M + 1 softmaxes.
    """
    repeated = counterfactual.repeat(sample_count // len(counterfactual), axis=0)
    log_probabilities = np.concatenate([actual[None], repeated], dtype=float)
    log_probabilities -= np.logaddexp.reduce(log_probabilities, axis=-2, keepdims=True)
    log_ratios = log_probabilities - log_probabilities[0]  # exactly 0 where there is no response
    max_log_ratio = log_ratios.max(axis=0)
    mixture_log_ratio = max_log_ratio + np.log(np.exp(log_ratios - max_log_ratio).mean(axis=0))
    probabilities = np.exp(log_probabilities)
    responses = abs(probabilities[1 : 1 + len(counterfactual)] - probabilities[0]).sum(axis=-2) / 2
    return np.maximum(-(probabilities[0] * mixture_log_ratio).sum(axis=-2), 0), responses


class CausalMeasure(CreditComponent):
    """Measures c: how much j's action would differ if k had acted differently just before."""

    samples: int = Field(default=1, gt=0, le=1024)
    smoothing: float = Field(default=0.2, ge=1e-6, le=1e6)
    sampling: Literal["uniform", "recorded", "freeze", "adaptive"] = "uniform"
    counterfactuals: Literal["simulate", "model"] = "simulate"
    horizon: Count = 1
    probes: Count | None = None

    @property
    def uses_observations(self) -> bool:  # type: ignore[override]
        return self.counterfactuals == "model"

    @property
    def fallback(self) -> str:  # type: ignore[override]
        return "simulation" if self.counterfactuals == "model" else ""

    def estimate_memory(self, domain: Domain, episode_count: int, batch_size: int) -> int:
        if self.counterfactuals == "simulate":
            return 0
        probe_count = min(_VALIDATION_PROBES, domain.steps)
        # Validation holds c twice as float32, with float64 temporaries.
        validation_bytes = 48 * domain.reachable_pair_count * probe_count * batch_size
        return max(estimate_model_bytes(domain, episode_count, batch_size), validation_bytes)

    def check(self, domain: Domain) -> None:
        if self.counterfactuals == "simulate":
            return
        if self.horizon > 1:
            raise InputError(
                'fitness.counterfactuals = "model" predicts one step, so fitness.horizon must be '
                f"1, not {self.horizon}"
            )
        for j in np.flatnonzero(domain.reach.any(axis=0)).tolist():
            if not domain.roster[j].learns:
                raise InputError(
                    'fitness.counterfactuals = "model" needs a policy for each influenced agent, '
                    f'but {domain.names[j]} follows a script; use "simulate"'
                )
        try:
            domain.check_counterfactual_support()
        except InputError as error:
            raise InputError(
                'fitness.counterfactuals = "model" must be validated against simulation, which '
                f"{domain.label} does not support: {error}"
            ) from error

    def learn(self, domain: Domain, memory: Arrays, collected: Arrays) -> Arrays:
        return update_models(domain, memory, collected) if self.counterfactuals == "model" else {}

    def __call__(self, rollout: Rollout, pairs: np.ndarray) -> CausalMeasurement:
        """Measure c for the bool `pairs` [k, j], skipping those where k cannot reach j."""
        uses_model = self.counterfactuals == "model" and self._select_model(rollout, pairs)
        probe_count = self.probes or (None if uses_model else rollout.domain.default_probe_count)
        measurement, sampler = self._measure_pairs(rollout, pairs, probe_count, uses_model)
        sampler.save_statistics()
        return measurement

    def compute_outgoing_influence(
        self, rollout: Rollout, agents: np.ndarray, by_step: bool = False
    ) -> np.ndarray:
        """Return the c that each of `agents` exerts, summed over teammates and averaged over
        states. The result is [agent, batch], with 0 for the other agents.

        With `by_step`, the result is [step, agent, batch]: each state's share of that average, at
        the step that led to the state.
        """
        pairs = np.zeros_like(rollout.domain.reach)
        pairs[agents] = True
        measurement = self(rollout, pairs)
        state_counts = np.maximum(measurement.is_measured.sum(axis=0), 1).astype(np.float32)
        c = measurement.c if by_step else measurement.c.sum(axis=1)
        outgoing = np.zeros((len(pairs), *c.shape[1:]))
        np.add.at(outgoing, measurement.influencers, c / state_counts)
        if not by_step:
            return outgoing
        steps = np.zeros((len(rollout.actions), len(pairs), rollout.trajectory.batch))
        np.add.at(steps, measurement.states - 1, outgoing.swapaxes(0, 1))
        return steps

    def measure_model_accuracy(self, rollout: Rollout, pairs: np.ndarray) -> float:
        """Return the accuracy of the model in `rollout.memory` on the episodes of `rollout`, for
        the bool `pairs` [k, j]. `fitness.models.accuracy` defines it."""
        return compute_accuracy(self._validate_model(rollout, pairs))

    def _validate_model(self, rollout: Rollout, pairs: np.ndarray) -> np.ndarray:
        """Return the moments of modelled and simulated c, for the same counterfactual actions."""
        probe_count = rollout.domain.default_probe_count or _VALIDATION_PROBES
        modelled, _ = self._measure_pairs(rollout, pairs, probe_count, uses_model=True)
        simulated, _ = self._measure_pairs(rollout, pairs, probe_count, uses_model=False)
        is_counted = simulated.is_measured & rollout.real
        return compute_moments(modelled.c[:, is_counted], simulated.c[:, is_counted])

    def _select_model(self, rollout: Rollout, pairs: np.ndarray) -> bool:
        """Return whether the model is accurate enough to replace simulation in `rollout`.

        In training, this also collects the data for the next fit and for the next decision. The
        decision depends only on earlier iterations, so it is the same in all of an iteration's
        rollouts.
        """
        if not rollout.generation:  # outside training, the team or the domain may be a new one
            return self.measure_model_accuracy(rollout, pairs) >= MIN_ACCURACY
        if is_fit_due(rollout.generation):
            collect_steps(rollout, np.random.default_rng((*rollout.seed, _RNG_STREAM + 1)))
            if has_model(rollout.memory):  # it has not been fitted to these episodes yet
                # Later generations weigh more, since the model and the policies keep changing.
                moments = self._validate_model(rollout, pairs) * rollout.generation**2
                rollout.remember(_ACCURACY_MOMENTS_KEY, moments)
            elif rollout.generation == 1:  # the first iteration only collects data, and c is 0
                return True
        stored_moments = rollout.memory.get(_ACCURACY_MOMENTS_KEY)
        is_accurate = (
            stored_moments is not None and compute_accuracy(stored_moments) >= MIN_ACCURACY
        )
        record_fallback(rollout, self.fallback, not is_accurate)
        return is_accurate

    def _measure_pairs(
        self, rollout: Rollout, pairs: np.ndarray, probe_count: int | None, uses_model: bool
    ) -> tuple[CausalMeasurement, UniformSampler]:
        """Return c at `probe_count` states of each episode (None means all), and the sampler of its
        counterfactual actions."""
        reach = rollout.domain.reach
        rng = np.random.default_rng((*rollout.seed, _RNG_STREAM))
        pairs = pairs & reach
        candidates, candidate_mask = _select_states(rollout, rng, probe_count)
        measured_rows = np.flatnonzero(candidate_mask.any(axis=1))
        measured_rows = measured_rows[candidates[measured_rows].argsort()]
        sampler = SAMPLERS[self.sampling](rollout, candidate_mask, measured_rows, self.samples, rng)
        influencers, influenced = np.nonzero(pairs)
        states = candidates[measured_rows]
        c = np.empty((len(influencers), len(states), rollout.trajectory.batch), np.float32)
        measurement = CausalMeasurement(
            influencers, influenced, states, c, candidate_mask[measured_rows]
        )
        group_rows = [
            np.flatnonzero(np.isin(influencers, group))
            for group in find_independent_groups(pairs, reach)
        ]
        is_one_step = not uses_model and self.horizon == 1
        if is_one_step and (respond := rollout.policies.make_native_responder(rollout.trajectory)):
            self._measure_groups_natively(rollout, sampler, measurement, group_rows, respond)
        else:
            for rows in group_rows:
                self._measure_group(rollout, sampler, measurement, rows, uses_model)
        if rollout.trajectory.ends_early:
            np.copyto(c, 0, where=~measurement.is_measured)
        return measurement, sampler

    def _measure_group(
        self,
        rollout: Rollout,
        sampler: UniformSampler,
        measurement: CausalMeasurement,
        rows: np.ndarray,
        uses_model: bool,
    ) -> None:
        """Fill `rows` of `measurement.c`, whose influencers form one independent group."""
        influencers = measurement.influencers[rows]
        influenced = measurement.influenced[rows]
        sample_count = sampler.draws.shape[1]
        joint_action_shape = rollout.actions.shape[1:]
        # Several states at a time: few enough to stay in cache, enough to amortise a NumPy call.
        cached_state_count = _CPU_CACHE_FLOATS // (sample_count * math.prod(joint_action_shape))
        chunk_size = max(min(cached_state_count, len(measurement.states)), 1)
        buffer = allocate_aligned(sample_count, chunk_size, *joint_action_shape)
        buffer[:] = 0
        space_groups = _group_by_action_space(rollout.domain, rows, influenced)
        for start in range(0, len(measurement.states), chunk_size):
            chunk = slice(start, start + chunk_size)
            states = measurement.states[chunk]
            actions = sampler.get_actions(chunk, np.unique(influencers))
            outputs = buffer[:, : len(states)]
            if uses_model:
                predict_outputs(rollout, influencers, influenced, states, actions, outputs)
            else:
                simulate_outputs(
                    rollout, influencers, influenced, states, actions, self.horizon, outputs
                )
            actual_outputs = rollout.policies.outputs
            self._compare_outputs(
                sampler, measurement, space_groups, chunk, actual_outputs, outputs
            )

    def _measure_groups_natively(
        self,
        rollout: Rollout,
        sampler: UniformSampler,
        measurement: CausalMeasurement,
        group_rows: list[np.ndarray],
        respond: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Do the work of `_measure_group` for all groups, in the environment's array library."""
        sample_count = sampler.draws.shape[1]
        steps = measurement.states - 1
        all_states = slice(None)
        groups_per_call = max(_MAX_FLOATS_PER_CALL // (sample_count * rollout.actions.size), 1)
        for groups in batched(group_rows, groups_per_call, strict=False):
            # Variant 0 has the actual actions. It is computed like the others, so that a rounding
            # difference cannot count as a response.
            variants = np.repeat(rollout.actions[None], 1 + len(groups) * sample_count, axis=0)
            for rows, actions in zip(groups, np.split(variants[1:], len(groups)), strict=True):
                agents = np.unique(measurement.influencers[rows])
                actions[:, steps[:, None], agents] = sampler.get_actions(all_states, agents)
            next_outputs = respond(variants)
            actual_outputs = np.roll(next_outputs[0], 1, axis=0)
            for rows, outputs in zip(groups, np.split(next_outputs[1:], len(groups)), strict=True):
                influenced = measurement.influenced[rows]
                space_groups = _group_by_action_space(rollout.domain, rows, influenced)
                self._compare_outputs(
                    sampler,
                    measurement,
                    space_groups,
                    all_states,
                    actual_outputs,
                    outputs[:, steps],
                )

    def _compare_outputs(
        self,
        sampler: UniformSampler,
        measurement: CausalMeasurement,
        space_groups: list[_ActionSpaceGroup],
        chunk: slice,
        actual_outputs: np.ndarray,
        counterfactual_outputs: np.ndarray,
    ) -> None:
        """Fill `measurement.c` for a `chunk` of the measured states, with the outputs' divergence.

        `actual_outputs` is [step, agent, action, batch], and `counterfactual_outputs` is
        [sample, state in the chunk, agent, action, batch].
        """
        for is_discrete, width, rows, influenced in space_groups:
            actual = actual_outputs[measurement.states[chunk, None], influenced, :width]
            counterfactual = counterfactual_outputs[..., :width, :].take(influenced, axis=2)
            if is_discrete:
                c, responses = compute_softmax_divergence(actual, counterfactual, self.samples)
            else:
                c, responses = compute_gaussian_divergence(
                    actual, counterfactual, self.smoothing, self.samples
                )
            measurement.c[rows, chunk] = c.swapaxes(0, 1)
            sampler.record_responses(chunk, measurement.influencers[rows], responses)


def _select_states(
    rollout: Rollout, rng: np.random.Generator, probe_count: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return candidate states in a random order, and a mask [candidate, batch] of where to measure.

    Each episode uses the first `probe_count` candidates at which it was still active. The order is
    the same for all episodes, so one episode's states do not depend on the others' lengths.
    """
    domain = rollout.domain
    candidates = np.arange(1, domain.steps if domain.can_end_early else len(rollout.actions))
    probe_count = probe_count or len(candidates)
    if probe_count < len(candidates):
        preferred = np.sort(rng.choice(candidates, probe_count, replace=False))
        remaining = rng.spawn(1)[0].permutation(np.setdiff1d(candidates, preferred))
        candidates = np.append(preferred, remaining) if domain.can_end_early else preferred
    is_active = candidates[:, None] < rollout.lengths
    if len(candidates) <= probe_count:
        return candidates, is_active
    return candidates, is_active & (is_active.cumsum(axis=0) <= probe_count)


def _group_by_action_space(
    domain: Domain, rows: np.ndarray, influenced: np.ndarray
) -> list[_ActionSpaceGroup]:
    roster = domain.roster
    spaces = [(roster[j].discrete, roster[j].actions) for j in influenced]
    groups = []
    for group_space in dict.fromkeys(spaces):
        mask = [space == group_space for space in spaces]
        groups.append(_ActionSpaceGroup(*group_space, rows[mask], influenced[mask]))
    return groups


def estimate_sampling_bytes(
    domain: Domain, sample_count: int, episode_count: int, batch_size: int
) -> int:
    """Estimate the bytes needed for the counterfactual actions and the responses to them."""
    joint_action_size = len(domain.roster) * domain.action_width
    return 32 * sample_count * joint_action_size * (domain.steps * episode_count + batch_size)
