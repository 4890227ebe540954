"""Potential-based shaping, which adds γΦ(s') - Φ(s) to a reward.

This is the framework of section 3 of Devlin, Yliniemi, Kudenko and Tumer (2014).
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from domains.core.component import Component, get_signature
from domains.core.errors import ContractError, InputError, check_choices
from domains.core.protocol import Domain
from domains.tabular.rules import Heuristic, TabularDomain
from fitness.protocol import Fitness
from fitness.rewards import Difference, Global, Reward, Terms
from fitness.rollout import Rollout


class Potential(Component):
    """A potential Φ, which rates how desirable a state is for each agent.

    PPO and Q-learning add γΦ(s') - Φ(s) to the reward for each step. A subclass defines one of
    three methods. `compute_potentials` works in any domain, under PPO. `values` and `lookups` work
    in a tabular domain, under both learners.
    """

    builtins: ClassVar[dict[str, str]] = {"counterfactual": "fitness.potentials:Counterfactual"}
    entry_method: ClassVar[str] = "values"

    @classmethod
    def select_entry_method(cls, function: Callable[..., Any]) -> str:
        """Return "compute_potentials" if the first parameter of `function` is named `rollout`."""
        takes_rollout = list(get_signature(function).parameters)[:1] == ["rollout"]
        return "compute_potentials" if takes_rollout else cls.entry_method

    def check(self, domain: Domain) -> None:
        """Raise InputError if `compute_potentials` cannot be used in `domain`."""
        if self.list_overrides(Potential, "compute_potentials"):
            return
        if not isinstance(domain, TabularDomain):
            raise InputError(
                f"fitness.potential = {self.label} reads the cells of a tabular domain, but "
                f'{domain.label} has none; use "counterfactual", or a function of `rollout` that '
                "returns [state, agent, batch]"
            )
        _get_checked_lookups(self, domain)

    def compute_potentials(self, rollout: Rollout) -> np.ndarray:
        """Return each agent's potential at each state of `rollout`: [state, agent, batch].

        The values at and after an episode's last state are replaced by 0. The default evaluates
        `lookups` or `values`.
        """
        domain = cast(TabularDomain, rollout.domain)
        cells = np.array([state.cells for state in rollout.trajectory.states], np.int32)
        if (tables := _get_checked_lookups(self, domain)) is not None:
            return _look_up_potentials(tables, rollout, cells)
        potentials = np.zeros(cells.shape)
        cells.flags.writeable = False
        axes = {"agent": len(domain.roster)}
        for t, episode in np.argwhere(rollout.trajectory.has_state[1:]):
            values = self.values(domain, cells[t, :, episode])
            potentials[t, :, episode] = self.check_shape("values", values, axes)
        return potentials

    def values(self, domain: TabularDomain, cells: np.ndarray) -> np.ndarray:
        """Return each agent's potential in one state, as [agent].

        Args:
            domain: The tabular domain.
            cells: int [agent]: the index of the cell that each agent is on. It is read-only.
        """
        raise ContractError(
            f"{self.label} defines neither `values` nor `lookups`, nor `compute_potentials`"
        )

    def lookups(self, domain: TabularDomain) -> Heuristic | None:
        """Return the potential in `domain` as a `Heuristic` of lookup tables, or None.

        Compiled code reads the tables directly, which is much faster than calling `values`. With
        None, the default, `values` is called at every state.
        """
        return None

    @classmethod
    @cache
    def find_by_name(cls, name: str) -> type[Potential]:
        """Return a potential class that looks up `name` in the domain's `heuristics`."""
        return type(name, (DomainHeuristic,), {"__module__": __name__})


class Counterfactual(Potential):
    """Equation 7: Φ = G(s without i)."""

    fast_paths: ClassVar[dict[str, list[str]]] = {
        "lookups": ["values", "compute_potentials"],
        "compute_potentials": ["values", "lookups"],
        "check": ["values", "lookups", "compute_potentials"],
    }

    def check(self, domain: Domain) -> None:
        domain.check_rescoring_support()

    def compute_potentials(self, rollout: Rollout) -> np.ndarray:
        return _compute_G_without(rollout)

    def lookups(self, domain: TabularDomain) -> Heuristic:
        return Heuristic(G_without=1.0)


class DomainHeuristic(Potential):
    """A potential from the domain's `heuristics`, chosen by the name of the subclass."""

    def lookups(self, domain: TabularDomain) -> Heuristic:
        choices = [*domain.heuristics, *Potential.builtins]
        check_choices("fitness.potential", [self.label], choices, "potential")
        return domain.heuristics[self.label]()


@cache
def _get_counterfactual_potential() -> Counterfactual:
    """Return one shared instance, so that it is evaluated once for all the kinds under CaP."""
    return Counterfactual()


def _compute_G_without(rollout: Rollout) -> np.ndarray:
    """Return the team's reward in each state without each agent: [state, agent, batch]."""
    trajectory = rollout.trajectory
    counterfactuals = rollout.make_agent_counterfactuals(0)
    scores = rollout.domain.rescore_states(trajectory, counterfactuals)
    axes = {
        "state": len(trajectory.states),
        "1 + counterfactual": 1 + counterfactuals.size,
        "batch": trajectory.batch,
    }
    return rollout.domain.check_shape("rescore_states", scores, axes)[:, 1:]


def _get_checked_lookups(potential: Potential, domain: TabularDomain) -> Heuristic | None:
    """Return `potential.lookups(domain)`, after checking the shapes of its tables."""
    if (tables := potential.lookups(domain)) is None:
        return None
    by_cell, by_crowd, G_without = tables
    agent_count = len(domain.roster)
    if by_cell is not None:
        row_count = 1 if len(by_cell) == 1 else agent_count
        axes = {"agent or 1": row_count, "cell": len(domain.rules.transitions)}
        by_cell = potential.check_shape("lookups", by_cell, axes)
    if by_crowd is not None:
        by_crowd = potential.check_shape("lookups", by_crowd, {"agents + 1": agent_count + 1})
    return Heuristic(by_cell, by_crowd, G_without)


def _look_up_potentials(tables: Heuristic, rollout: Rollout, cells: np.ndarray) -> np.ndarray:
    """Return the potentials that `tables` give to the agents on `cells` [state, agent, batch]."""
    potentials = np.zeros(cells.shape)
    if tables.by_cell is not None:
        potentials += tables.by_cell[np.arange(len(tables.by_cell))[:, None], cells]
    if tables.by_crowd is not None:
        state_count, _, batch_size = cells.shape
        state_indices = np.arange(state_count * batch_size).reshape(state_count, 1, batch_size)
        keys = cells + state_indices * (int(cells.max()) + 1)
        _, key_indices, crowd_sizes = np.unique(keys, return_inverse=True, return_counts=True)
        potentials += tables.by_crowd[crowd_sizes[key_indices]]
    if tables.G_without:
        potentials += tables.G_without * _compute_G_without(rollout)
    return potentials


def compute_shaping_rewards(potential: Potential, rollout: Rollout, gamma: float) -> np.ndarray:
    """Return γΦ(s') - Φ(s) for each step of `rollout`: [step, agent, batch].

    Φ is 0 wherever an agent takes no action: from an episode's last state on, and once it has left.
    """
    is_acting = rollout.trajectory.plays
    axes = dict(zip(("state", "agent", "batch"), is_acting.shape, strict=True))
    values = potential.compute_potentials(rollout)
    phi = np.where(is_acting, potential.check_shape("compute_potentials", values, axes), 0.0)
    return np.asarray(gamma * phi[1:].astype(float) - phi[:-1])


class ShapedReward(Reward):
    """A reward that includes a potential of its own."""

    def list_potentials(self, domain: Domain, configured: list[Potential]) -> list[Potential]:
        """Return all the potentials: the reward's built-in one, and those `configured`."""
        raise NotImplementedError


class CaP(ShapedReward, Global):
    """Equation 7: G, with the counterfactual as potential."""

    def list_potentials(self, domain: Domain, configured: list[Potential]) -> list[Potential]:
        others = [potential for potential in configured if type(potential) is not Counterfactual]
        return [_get_counterfactual_potential(), *others]


class DRiP(ShapedReward, Difference):
    """Equation 8: D, shaped by the domain's first heuristic unless the config names another."""

    def list_potentials(self, domain: Domain, configured: list[Potential]) -> list[Potential]:
        if any(type(potential) is not Counterfactual for potential in configured):
            return configured
        if not (isinstance(domain, TabularDomain) and domain.heuristics):
            raise InputError(
                f'fitness.type = "DRiP" is D with a heuristic potential, but {domain.label} has no '
                "built-in heuristic; set fitness.potential to a function of `rollout` that returns "
                '[state, agent, batch], or use fitness.type = "D"'
            )
        return [*configured, Potential.find_by_name(next(iter(domain.heuristics)))()]


def list_potentials(
    fitness: Fitness, configured: Sequence[Potential], domain: Domain
) -> list[Potential]:
    """Return the `configured` potentials, together with any that `fitness` includes."""
    if isinstance(fitness, ShapedReward):
        return fitness.list_potentials(domain, list(configured))
    return list(configured)


class RewardSignal(NamedTuple):
    """An agent's reward and potential at each step, in a form that compiled code can apply."""

    reward: Terms
    G_without: float  # the weight in Φ of G without the agent
    by_cell: np.ndarray  # [agent or 1, cell]: added to Φ
    by_crowd: np.ndarray  # [number of agents on the same cell]: added to Φ; may be empty


def build_reward_signal(
    reward: Reward, configured: Sequence[Potential], domain: TabularDomain
) -> tuple[RewardSignal, list[Potential]]:
    """Combine a reward and all the potentials that have lookup tables into a `RewardSignal`.

    Also return the remaining potentials, whose `values` must be called at every state.
    """
    agent_count = len(domain.roster)
    cell_count = len(domain.rules.transitions)
    G_without = 0.0
    by_cell = np.zeros((1, cell_count))
    by_crowd = np.zeros(agent_count + 1)
    callback_potentials = []
    for potential in list_potentials(reward, configured, domain):
        if (tables := _get_checked_lookups(potential, domain)) is None:
            if potential.list_overrides(Potential, "values", "compute_potentials") == [
                "compute_potentials"
            ]:
                raise InputError(
                    f"fitness.potential = {potential.label} reads a rollout, which Q-learning does "
                    'not have; define `values(domain, cells)`, or use learner.type = "ppo"'
                )
            callback_potentials.append(potential)
            continue
        G_without += tables.G_without
        if tables.by_cell is not None:
            by_cell = by_cell + tables.by_cell
        if tables.by_crowd is not None:
            by_crowd += tables.by_crowd
    if not by_crowd.any():
        by_crowd = by_crowd[:0]
    terms = Terms(*map(float, reward.terms))
    signal = RewardSignal(terms, G_without, np.ascontiguousarray(by_cell), by_crowd)
    return signal, callback_potentials
