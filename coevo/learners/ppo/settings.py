"""The settings of PPO, their checks, and values that are derived from them."""

from collections import defaultdict
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from coevo.learners.evaluation import compute_block_capacity, estimate_episode_bytes, plan_blocks
from coevo.learners.generational import GenomeLearner
from coevo.learners.setup import Setup
from coevo.policies.protocol import NetworkPolicy
from domains.core.component import Count, Probability
from domains.core.errors import InputError

# The same as coevolution's by default, so that equal generations are equal budgets.
EPISODES_PER_GENERATION = 512


class PPOSettings(GenomeLearner):
    """The `[learner]` table with `type = "ppo"`. docs/config.md explains each setting."""

    # Evolution needs few genes, whereas gradient descent stalls in a network that small.
    default_hidden: ClassVar[tuple[int, ...] | None] = (32, 32)
    uses_observations: ClassVar[bool] = True
    memory_hint: ClassVar[str] = (
        "the batch_size, layers, steps, samples or team size, or keep fewer champions"
    )

    shared_genomes: bool = True
    critic: Literal["central", "local"] = "central"
    critic_hidden: list[Count] = Field(default_factory=lambda: [32, 32], min_length=1)
    batch_size: Count = 64
    epochs: Count = 2
    minibatches: Count = 4
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.007
    gamma: Probability = 0.95
    gae_lambda: Probability = 0.8
    clip: Annotated[float, Field(gt=0, le=1)] = 0.2
    entropy: Annotated[float, Field(ge=0, le=100)] = 0.02

    @model_validator(mode="before")
    @classmethod
    def _set_default_sharing(cls, table: dict[str, Any]) -> dict[str, Any]:
        """Share each kind's policy by default, unless that could discard inherited policies."""
        return {"shared_genomes": not table.get("start_from")} | table

    @property
    def updates_per_generation(self) -> int:
        """How many batches of episodes a generation collects and learns from."""
        return -(-EPISODES_PER_GENERATION // self.batch_size)

    def list_agent_groups(self, setup: Setup) -> list[list[int]]:
        """Return the indices of the trained agents, grouped by kind and by their spaces."""
        groups = defaultdict(list)
        for index in self.list_trained_agents(setup):
            agent = setup.domain.roster[index]
            groups[agent.kind, agent.spaces].append(index)
        return list(groups.values())

    def list_subpopulations(self, setup: Setup) -> list[list[int]]:
        """Return, for each trained genome, the indices of the agents that use it."""
        if self.shared_genomes:
            return self.list_agent_groups(setup)
        return [[index] for index in self.list_trained_agents(setup)]

    def count_episodes_per_step(self, setup: Setup) -> int:
        return self.updates_per_generation * self.batch_size

    def count_tasks_per_step(self, setup: Setup) -> int:
        return len(plan_blocks(setup, 1, self.batch_size))

    def check(self, setup: Setup) -> None:
        setup.fitness.check_step_rewards(setup.domain)
        self.check_agents(setup)
        for index in self.list_trained_agents(setup):
            policy, _ = setup.policy.unwrap(setup.domain.roster[index])
            if not (isinstance(policy, NetworkPolicy) and policy.supports_library("torch")):
                raise InputError(
                    f'learner.type = "ppo" needs gradients, but the policy {policy.label} computes '
                    'its `act` in NumPy; set policy.type to "mlp", "gru" or "torch"'
                )

    def estimate_memory(self, setup: Setup) -> int:
        domain = setup.domain
        agent_count = len(domain.roster)
        block_size = min(compute_block_capacity(setup, self.batch_size), self.batch_size)
        sample_count = self.batch_size * domain.steps * agent_count
        # A sample is held as recorded, as merged, as tensors, and in a minibatch.
        sample_floats = 6 * domain.observation_width + 5 * domain.action_width + 16
        activation_floats = 3 * (
            sum(self.critic_hidden) + setup.genes // (domain.observation_width + 1)
        )
        archive_size = self.count_archived_champions(self.count_episodes_per_step(setup))
        fitness_bytes = sum(
            component.estimate_memory(domain, self.batch_size, block_size)
            for component in setup.fitness.credit_components
        )
        return (
            4 * sample_count * (sample_floats + activation_floats)
            + 4 * agent_count * setup.genes * (8 + 3 * archive_size)
            + 3 * block_size * estimate_episode_bytes(setup)
            + fitness_bytes
        )
