"""The interfaces of a fitness, an influence heuristic and a set rule."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from domains.core.component import Component
from domains.core.presence import pack_bits
from domains.core.protocol import Domain
from fitness.rollout import Arrays, Rollout
from fitness.running import assign_to_last_step


class CreditComponent(Component):
    """A component that reads rollouts: a fitness, an influence heuristic or a causal measure."""

    # Whether the component reads actions or queries policies. Rollouts are faster if none does.
    uses_policies: ClassVar[bool] = True
    # Whether to record observations and actions during a rollout. Otherwise, reading the
    # observations of a batched external environment replays its episodes.
    uses_observations: ClassVar[bool] = False
    # The name of the method that can replace this one, if any. See `fitness.fallbacks`.
    fallback: ClassVar[str] = ""

    def estimate_memory(self, domain: Domain, episode_count: int, batch_size: int) -> int:
        """Estimate the peak bytes of the data that this component collects and learns in `domain`.

        An optimiser iteration runs up to `episode_count` episodes, and at most `batch_size` of them
        in one rollout.
        """
        return 0

    def check(self, domain: Domain) -> None:
        """Raise InputError if this component does not support `domain`."""

    def learn(self, domain: Domain, memory: Arrays, collected: Arrays) -> Arrays:
        """Return the entries of `memory` to add or replace. This is called after each iteration.

        `collected` holds the arrays [..., episode] that the optimiser iteration's rollouts in
        `domain` passed to `collect`.
        """
        return {}


def estimate_strength_bytes(domain: Domain, batch_size: int) -> int:
    """Return the bytes of the result of `Rollout.compute_influence`, and of one bool mask of it."""
    return 5 * len(domain.roster) ** 2 * (domain.steps + 1) * batch_size


class Fitness(CreditComponent):
    """A credit assignment method, which gives each agent a fitness for each episode.

    A subclass defines `credit`, and its annotated fields are its settings in `[fitness]`. It may
    also define `check(domain)`, to raise InputError for a domain that it does not support, and
    `learn(domain, memory, collected)`. `learn` is called after each optimiser iteration, with the
    arrays [..., episode] that were passed to `Rollout.collect`, and returns a dict of the entries
    of `memory` to add or replace.

    Attributes:
        uses_policies: A class attribute. Set it to False if `credit` neither reads actions nor
            queries policies, which makes rollouts faster.
        uses_observations: A class attribute. Set it to True to record observations and actions
            during a rollout. Otherwise, reading them in VMAS or JaxMARL replays the episodes.
        uses_counterfactuals: A class attribute. Set it to True if `credit` removes or freezes
            agents, so that a domain without counterfactuals raises InputError before training.
    """

    builtins: ClassVar[dict[str, str]] = {
        "G": "fitness.rewards:Global",
        "L": "fitness.rewards:Local",
        "D": "fitness.rewards:Difference",
        "D_IND": "fitness.indirect:IndirectDifference",
        "D_IND+": "fitness.indirect_plus:IndirectPlus",
        "D_MODEL": "fitness.modelled:ModelledDifference",
        "D_RESIM": "fitness.resimulated:Resimulated",
        "Shapley": "fitness.shapley:Shapley",
        "D++": "fitness.d_plus_plus:DPlusPlus",
        "CaP": "fitness.potentials:CaP",
        "DRiP": "fitness.potentials:DRiP",
    }
    entry_method: ClassVar[str] = "credit"
    uses_counterfactuals: ClassVar[bool] = False

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # An inherited `compute_step_credit` must not hide an override or an edit of `credit`.
        if "compute_step_credit" in vars(cls):
            cls.fast_paths = {"compute_step_credit": ["credit"]} | vars(cls).get("fast_paths", {})
        super().__pydantic_init_subclass__(**options)

    def estimate_memory(self, domain: Domain, episode_count: int, batch_size: int) -> int:
        """Return roughly how many bytes this fitness needs in `domain`, beyond the rollout's own.

        An optimiser iteration runs up to `episode_count` episodes, and at most `batch_size` of them
        in one rollout. The default allows for `Rollout.compute_influence` if a setting of the
        fitness is an `Influence`.
        """
        has_influence = any(isinstance(child, Influence) for child in self.iter_components())
        return estimate_strength_bytes(domain, batch_size) if has_influence else 0

    @abstractmethod
    def credit(self, rollout: Rollout) -> np.ndarray:
        """Return each agent's fitness in each episode of `rollout`: [agent, batch].

        Higher is better. A wrong shape, NaN or infinity raises ContractError.
        """

    def compute_step_credit(self, rollout: Rollout) -> np.ndarray:
        """Return each agent's credit for each step of `rollout`: [step, agent, batch].

        PPO learns from this. It is 0 after an episode's end, and its sum over the steps is
        `credit`, apart from the score of the initial state. By default the whole credit arrives at
        each episode's last step. A subclass that overrides only `credit` gets that default.
        """
        axes = {"agent": len(rollout.domain.roster), "batch": rollout.trajectory.batch}
        credit = self.check_shape("credit", self.credit(rollout), axes)
        return assign_to_last_step(rollout.trajectory, credit)


class Influences:
    """The influence on one agent, with index `influenced`, from each of the agents in
    `influencers`, whose indices are in ascending order."""

    def __init__(self, influenced: int, influencers: np.ndarray, strengths: np.ndarray) -> None:
        self.influenced = influenced
        self.influencers = influencers
        self._strengths = strengths

    def get_strengths(self) -> np.ndarray:
        """Return the strengths as [influencer, state, batch], with 0 for no influence."""
        return self._strengths

    def get_mask(self) -> np.ndarray:
        """Return where there is any influence, as bool [influencer, state, batch]."""
        return self._strengths > 0

    def get_packed_mask(self) -> np.ndarray:
        """Return the result of `get_mask`, with the batch axis packed into bits."""
        return pack_bits(self.get_mask())


def mask_ended_episodes(rollout: Rollout, influences: Iterable[Influences]) -> Iterable[Influences]:
    """Return the influences, with strengths set to 0 after the end of each episode."""
    if not rollout.trajectory.ends_early:
        return influences
    has_state = rollout.trajectory.has_state
    return (
        Influences(incoming.influenced, incoming.influencers, incoming.get_strengths() * has_state)
        for incoming in influences
    )


class Influence(CreditComponent):
    """An influence heuristic, which rates how strongly one agent influences another at each state.

    A subclass defines `strengths`, and its annotated fields are its settings in `[fitness]`. Like a
    `Fitness`, it may define `check` and `learn`, and set `uses_policies` and `uses_observations`.
    """

    renamed_methods: ClassVar[dict[str, str]] = {
        "measure": "measure_pairs",
    }
    builtins: ClassVar[dict[str, str]] = {
        "distance": "fitness.influence.heuristics:Distance",
        "causal": "fitness.influence.causal:Causal",
        "narrowing": "fitness.influence.narrowing:Narrowing",
        "fixed": "fitness.influence.heuristics:Fixed",
    }
    entry_method: ClassVar[str] = "strengths"

    @abstractmethod
    def strengths(self, rollout: Rollout, k: int, j: int) -> np.ndarray:
        """Return how strongly the agent with index `k` influences the agent with index `j`.

        The result is [state, batch] for the episodes of `rollout`, with 0 for no influence.
        """

    def measure_pairs(self, rollout: Rollout, pairs: np.ndarray) -> Iterator[Influences]:
        """Yield the strengths for many pairs of agents. By default this calls `strengths` per pair.

        Args:
            rollout: The batch of episodes.
            pairs: bool [k, j]: True where the influence of k on j is needed.

        Yields:
            A `fitness.protocol.Influences` for each influenced agent j. It has `influenced` (j),
            `influencers` (the indices k) and `get_strengths()` [influencer, state, batch].
        """
        axes = {"state": len(rollout.trajectory.states), "batch": rollout.trajectory.batch}
        for j, influencers in group_by_influenced(pairs):
            strengths = [self.strengths(rollout, int(k), j) for k in influencers]
            strengths = [self.check_shape("strengths", values, axes) for values in strengths]
            yield Influences(j, influencers, np.array(strengths))


def group_by_influenced(pairs: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each influenced agent j in bool `pairs` [k, j], with the indices of its influencers."""
    for j in np.flatnonzero(pairs.any(axis=0)).tolist():
        yield j, pairs[:, j].nonzero()[0]


class SetRule(Component):
    """A rule that turns influence strengths into the influence sets of D_IND.

    Agent k's set F_k holds k and the teammates that it gets credit for. The rule is called for one
    influenced agent at a time. A subclass defines `members`.
    """

    renamed_methods: ClassVar[dict[str, str]] = {
        "select": "select_members",
    }
    builtins: ClassVar[dict[str, str]] = {
        "dynamic": "fitness.influence.sets:Dynamic",
        "static": "fitness.influence.sets:Static",
        "adaptive": "fitness.influence.sets:Adaptive",
    }
    entry_method: ClassVar[str] = "members"

    @abstractmethod
    def members(self, strengths: np.ndarray) -> np.ndarray:
        """Decide which influencers' sets one agent belongs to.

        Args:
            strengths: [influencer, state, batch]: each influencer's strength on that agent.

        Returns:
            bool [influencer, state, batch], which is True where the agent is in the influencer's
            set. A state axis of length 1 applies to the whole episode.
        """

    def select_members(self, influences: Influences) -> np.ndarray:
        """Call `members` on the strengths of `influences`, and return the checked result.

        For speed, an override may read `influences.get_mask()` or `influences.get_packed_mask()`
        instead of the strengths, and may return packed bits.
        """
        strengths = influences.get_strengths()
        members = np.asarray(self.members(strengths))
        influencer_count, state_count, batch_size = strengths.shape
        if members.shape[1:2] == (1,):
            state_count = 1
        axes = {"influencer": influencer_count, "state": state_count, "batch": batch_size}
        return self.check_shape("members", members, axes).astype(bool, copy=False)
