"""Plug-ins that use only the public API, so this file runs under every release."""

from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field, field_validator, model_validator

import coevo


class ScaledFitness(coevo.Fitness):
    uses_policies: ClassVar[bool] = False
    scale: float = Field(default=2.0, gt=0)

    @field_validator("scale")
    @classmethod
    def check_scale(cls, scale):
        if scale > 10:
            raise ValueError("scale must be at most 10")
        return scale

    def credit(self, rollout):
        return np.tile(self.scale * rollout.G, (len(rollout.domain.roster), 1))


class OffsetFitness(ScaledFitness):
    offset: float = 1.0

    @model_validator(mode="after")
    def check_offset(self):
        if self.offset > self.scale:
            raise ValueError("offset must not exceed scale")
        return self

    def credit(self, rollout):
        return super().credit(rollout) + self.offset


class ConstantInfluence(coevo.Influence):
    strength: float = 1.0

    def strengths(self, rollout, k, j):
        return np.full((len(rollout.trajectory.states), rollout.trajectory.batch), self.strength)


class PositiveSets(coevo.SetRule):
    def members(self, strengths):
        return strengths > 0


class MiddlePotential(coevo.Potential):
    def values(self, domain, cells):
        return 10.0 * (cells == 2)


class DoubledRewardDomain(coevo.RoverDomain):
    steps: int = 7

    def team_reward(self, trajectory, presence):
        return 2 * super().team_reward(trajectory, presence)


class HalvedSensorDomain(coevo.RoverDomain):
    def observe(self, state):
        return [observation / 2 for observation in super().observe(state)]


class WrappedStepDomain(coevo.RoverDomain):
    def step(self, state, actions):
        return super().step(state, actions)


class LineDomain(coevo.Domain):
    steps: int = 3

    @cached_property
    def roster(self):
        return [coevo.Agent("walker", "walker", 1, 1)]


class ConstantPolicy(coevo.Policy):
    def genome_size(self, agent):
        return agent.actions

    def act(self, agent, genomes, observations, memory):
        return np.tanh(genomes), None


class CustomOptimiser(coevo.Optimiser):
    step_size: float = 0.1


class CustomLearner(coevo.Learner):
    generations: int = 3


class CustomTrial(coevo.Trial):
    def step(self):
        return self.number


def compute_credit(rollout: coevo.Rollout, weight: float = 1.0):
    if rollout.memory is None:  # cloudpickle stores the module `coevo.memory` for this name
        raise coevo.ContractError("the rollout is incomplete")
    return np.tile(weight * rollout.G, (len(rollout.domain.roster), 1))


def make_used_domain():
    """Return a domain whose cached properties hold internal objects."""
    spawn = {"at": [1, 1]}
    domain = DoubledRewardDomain(
        agents={"rover": {"spawn": spawn, "senses": ["poi"]}}, pois={"poi": {"spawn": spawn}}
    )
    domain.reset(domain.spawn(np.random.default_rng(0), 16))
    return domain


CLASSES = {
    name: value
    for name, value in dict(globals()).items()
    if isinstance(value, type) and value.__module__ == __name__
}
INSTANCES = {
    "fitness_instance": OffsetFitness(scale=3),
    "influence_instance": ConstantInfluence(strength=2),
    "set_rule_instance": PositiveSets(),
    "potential_instance": MiddlePotential(),
    "policy_instance": ConstantPolicy(),
    "domain_instance": make_used_domain(),
    "records": [coevo.Agent("walker", "walker", 1, 1), coevo.Heuristic(G_without=1.0)],
}
PLUGINS = CLASSES | INSTANCES | {"compute_credit": compute_credit}
