"""The `[fitness]` table: which agents get which fitness."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from domains.core.component import Component
from domains.core.errors import ContractError, InputError, check_choices
from domains.core.protocol import Domain
from fitness.indirect import IndirectDifference
from fitness.indirect_plus import IndirectPlus
from fitness.influence.causal import Causal
from fitness.influence.causal_measure import CausalMeasure
from fitness.potentials import Potential, ShapedReward, compute_shaping_rewards, list_potentials
from fitness.protocol import CreditComponent, Fitness, Influences, mask_ended_episodes
from fitness.rollout import Arrays, Rollout
from fitness.schedules import evaluate_schedule, make_scheduled_type

Weight = make_scheduled_type()


class UnsupportedPotentialError(InputError):
    """Raised when a potential is given to a learner that scores whole episodes."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}: a potential cancels out of an episode's total, so it cannot change "
            'a fitness; it needs learner.type = "ppo" or "q-learning"'
        )


class KindShaping(Component):
    """The fitness of the team or of one kind of agent, with any bonus and shaped reward."""

    type: Fitness
    # The weight of the causal influence that an agent exerts (section 2.3 of the influence paper).
    bonus: Weight = 0.0  # type: ignore[valid-type]
    bonus_measure: CausalMeasure | None = None
    shaped_reward: Weight | None = None  # type: ignore[valid-type]

    @classmethod
    def has_setting(cls, key: str, table: dict[str, Any]) -> bool:
        return key != "bonus_measure" or bool(table.get("bonus"))

    @property
    def uses_policies(self) -> bool:
        """Whether rollouts must keep their actions and policies for this fitness."""
        return self.type.uses_policies or bool(self.bonus)

    @cached_property
    def credit_components(self) -> list[CreditComponent]:
        """The fitness, and every heuristic and causal measure nested in these settings."""
        return [
            component
            for component in self.iter_components()
            if isinstance(component, CreditComponent)
        ]

    @cached_property
    def uses_observations(self) -> bool:
        """Whether rollouts must record observations for this fitness."""
        return any(component.uses_observations for component in self.credit_components)

    def check(self, domain: Domain) -> None:
        """Raise InputError if this fitness cannot score complete episodes of `domain`."""
        if isinstance(self.type, ShapedReward):
            raise UnsupportedPotentialError(f"fitness.type = {self.type.label}")
        self.check_requirements(domain)

    def check_requirements(self, domain: Domain) -> None:
        """Raise InputError if `domain` lacks anything that this fitness reads."""
        for component in self.credit_components:
            component.check(domain)
        if self.shaped_reward and not domain.has_shaped_rewards:
            raise InputError(
                f"fitness.shaped_reward: {domain.label} gives no shaped reward. An external "
                'environment must return one number per agent in info["shaped_reward"], and a '
                "Domain subclass must define `shaped_rewards`"
            )
        if self.type.uses_counterfactuals:
            domain.check_rescoring_support()
        # A fitness that uses the policies may also branch, or freeze an agent.
        may_simulate = self.type.uses_counterfactuals and self.type.uses_policies
        if may_simulate or self.bonus:
            domain.check_counterfactual_support()
        if may_simulate:
            _ = domain.null_actions  # raises InputError if an external environment's are unknown

    def compute_agent_credit(
        self, rollout: Rollout, agents: np.ndarray, by_step: bool = False
    ) -> np.ndarray:
        """Return the fitness of `agents`, with any bonus and shaped reward: [len(agents), batch].

        With `by_step`, the result has a leading step axis.
        """
        trajectory = rollout.trajectory
        axes = {"agent": len(rollout.domain.roster), "batch": trajectory.batch}
        if by_step:
            axes = {"step": len(trajectory.states) - 1} | axes
        method = "compute_step_credit" if by_step else "credit"
        credit = self.type.check_shape(method, getattr(self.type, method)(rollout), axes)
        bonus = evaluate_schedule(self.bonus, rollout.generation)
        # A model must continue to learn while a schedule holds its bonus at 0.
        if self.bonus_measure and (bonus or self.bonus_measure.counterfactuals == "model"):
            influence = self.bonus_measure.compute_outgoing_influence(rollout, agents, by_step)
            credit = credit + bonus * influence
        if weight := evaluate_schedule(self.shaped_reward or 0, rollout.generation):
            rewards = trajectory.shaped_rewards
            credit = credit + weight * (rewards if by_step else rewards.sum(axis=0))
        return credit.take(agents, axis=-2)


class Shaping(KindShaping):
    """The `[fitness]` table: the team's fitness, and overrides for some `kinds` of agent."""

    potential: list[Potential] = Field(default_factory=list)
    kinds: dict[str, KindShaping] = Field(default_factory=dict)

    @property
    def uses_policies(self) -> bool:
        return super().uses_policies or any(
            shaping.uses_policies for shaping in self.kinds.values()
        )

    @cached_property
    def causal_measures(self) -> list[CausalMeasure]:
        """Every causal measure in the table."""
        return [
            component
            for component in self.credit_components
            if isinstance(component, CausalMeasure)
        ]

    @cached_property
    def needs_all_episodes(self) -> bool:
        """Whether a team's episodes must all be in one rollout."""
        return any(measure.sampling == "recorded" for measure in self.causal_measures)

    def check(self, domain: Domain) -> None:
        """Raise InputError if the team's fitness, or any kind's, cannot be used in the domain."""
        if self.potential:
            raise UnsupportedPotentialError("fitness.potential")
        super().check(domain)
        check_choices("fitness.kinds", self.kinds, domain.kinds, "kind of agent")
        for shaping in self.kinds.values():
            shaping.check(domain)

    def check_step_rewards(self, domain: Domain) -> None:
        """Raise InputError if `compute_step_rewards` cannot be used in `domain`."""
        check_choices("fitness.kinds", self.kinds, domain.kinds, "kind of agent")
        for shaping in self, *self.kinds.values():
            shaping.check_requirements(domain)
        for potential, _ in self.list_agent_potentials(domain):
            potential.check(domain)

    def credit(self, rollout: Rollout) -> np.ndarray:
        """Return each agent's fitness: [agent, batch]."""
        return self._combine_kinds(rollout, by_step=False)

    def compute_step_rewards(self, rollout: Rollout, gamma: float) -> np.ndarray:
        """Return each agent's reward at each step: [step, agent, batch], 0 after an episode's end.

        It is the step's credit, bonus and shaped reward, plus γΦ(s') - Φ(s) with γ = `gamma`.
        """
        rewards = self._combine_kinds(rollout, by_step=True).astype(float, copy=False)
        if rollout.trajectory.ends_early:
            rewards *= rollout.trajectory.has_state[1:, None]
        for potential, agents in self.list_agent_potentials(rollout.domain):
            counts = np.bincount(agents, minlength=rewards.shape[1])[:, None]
            rewards += counts * compute_shaping_rewards(potential, rollout, gamma)
        return rewards

    def list_agent_potentials(self, domain: Domain) -> list[tuple[Potential, list[int]]]:
        """Return each potential that is in use, with the indices of the agents that it shapes.

        Kinds that use the same potential share an entry, since evaluating one may replay episodes.
        """
        entries: dict[int, tuple[Potential, list[int]]] = {}
        for shaping, agents in self._group_by_kind(domain):
            for potential in list_potentials(shaping.type, self.potential, domain):
                entries.setdefault(id(potential), (potential, []))[1].extend(agents.tolist())
        return list(entries.values())

    def _combine_kinds(self, rollout: Rollout, by_step: bool) -> np.ndarray:
        """Return every agent's `compute_agent_credit`, under the fitness of its kind."""
        agent_count = len(rollout.domain.roster)
        if not self.kinds:
            return self.compute_agent_credit(rollout, np.arange(agent_count), by_step)
        step_axis = [len(rollout.trajectory.states) - 1] * by_step
        credit = np.empty((*step_axis, agent_count, rollout.trajectory.batch))
        set_sizes = np.ones(agent_count)
        for shaping, agents in self._group_by_kind(rollout.domain):
            rollout.set_sizes = 1.0
            credit[..., agents, :] = shaping.compute_agent_credit(rollout, agents, by_step)
            set_sizes[agents] = np.broadcast_to(rollout.set_sizes, agent_count)[agents]
        rollout.set_sizes = set_sizes
        return credit

    def learn(self, domain: Domain, memory: Arrays, collected: Arrays) -> dict[str, np.ndarray]:
        """Return the next iteration's memory. Every component learns from this iteration's
        `memory`, so none reads another's update."""
        next_memory = dict(memory)
        for component in self.credit_components:
            update = component.learn(domain, memory, collected)
            if not isinstance(update, Mapping):
                raise ContractError(
                    f"{component.label}.learn must return a dict of arrays, "
                    f"but returned {type(update).__name__}"
                )
            for name, value in update.items():
                next_memory[name] = component.check_finite("learn", value)
        return next_memory

    def iter_influences(self, rollout: Rollout) -> Iterator[Influences]:
        """Yield who influences whom, for figures. Agents under D_IND or D_IND+ use its settings,
        and all other agents use causal influence with default settings, if the domain can branch.
        """
        domain = rollout.domain
        for shaping, agents in self._group_by_kind(domain):
            pairs = np.isin(np.arange(len(domain.roster)), agents)[:, None] & domain.reach
            if isinstance(fitness := shaping.type, IndirectDifference):
                pairs[agents] = fitness.get_pair_mask(domain)[agents]
                influences = fitness.influence.measure_pairs(rollout, pairs)
                yield from mask_ended_episodes(rollout, influences)
            elif _supports_counterfactuals(domain):
                measure = fitness.c if isinstance(fitness, IndirectPlus) else CausalMeasure()
                yield from Causal(c=measure).measure_pairs(rollout, pairs)

    def _group_by_kind(self, domain: Domain) -> Iterator[tuple[KindShaping, np.ndarray]]:
        """Yield each fitness that is in use, with the indices of the agents that it applies to."""
        for name, shaping in [("", self), *self.kinds.items()]:
            mask = [kind == name if name else kind not in self.kinds for kind in domain.kinds]
            if any(mask):
                yield shaping, np.flatnonzero(mask)


def _supports_counterfactuals(domain: Domain) -> bool:
    try:
        domain.check_counterfactual_support()
    except InputError:
        return False
    return True
