"""The fastest alternative measured: the work of speed.toml, written directly in JAX and jitted."""

import os
from functools import partial

os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"  # a third faster with 2 agents

import jax
import jax.numpy as jnp
import numpy as np

TEAM_COUNT = 64
EPISODE_COUNT = 8
STEP_COUNT = 50
HIDDEN_WIDTH = 15
ELITE_COUNT = 10
INPUT_WIDTHS = (8, 12)  # a rover senses rovers and drones; a drone senses POIs too
SENSOR_RADII = (5.0, 100.0)
barrier = jax.lax.optimization_barrier  # stops XLA from recomputing a layer's inputs per unit


def sense_quadrants(observers, entities, radius, is_same_kind, unroll):
    """Return four readings [agent, episode, team], given positions [xy, entity, episode, team]."""
    dx, dy = entities[:, :, None] - observers[:, None]
    squared_distances = dx * dx + dy * dy
    is_visible = squared_distances <= radius**2
    if is_same_kind:
        is_visible &= ~np.eye(observers.shape[1], dtype=bool)[:, :, None, None]
    value = jnp.where(is_visible, jax.lax.rsqrt(jnp.maximum(squared_distances, 1)), 0)
    up, right = dy >= 0, dx >= 0
    quadrants = up & right, up & ~right, ~up & ~right, ~up & right
    terms = [jnp.where(quadrant, value, 0) for quadrant in quadrants]
    return [sum(list(term)) if unroll else term.sum(0) for term in terms]


def apply_layer(x, w):
    """Apply a tanh layer, whose weights `w` are [input + bias, unit, agent, 1, team]."""
    return barrier(jnp.tanh(sum(x[i][None] * w[i] for i in range(len(w) - 1)) + w[-1]))


def compute_team_reward(weights, start_positions, pois, unroll):
    def compute_nearest_distances(rovers):
        return ((pois[:, :, None] - rovers[:, None]) ** 2).sum(0).min(1)

    def step(carry, _):
        positions, min_distances = carry
        next_positions = []
        for kind, (w1, w2) in enumerate(weights):
            targets = [*positions, pois][: INPUT_WIDTHS[kind] // 4]
            readings = [
                reading
                for sensed_kind, entities in enumerate(targets)
                for reading in sense_quadrants(
                    positions[kind], entities, SENSOR_RADII[kind], sensed_kind == kind, unroll
                )
            ]
            actions = apply_layer(apply_layer(barrier(readings), w1), w2)
            next_positions.append(jnp.clip(positions[kind] + actions, 0, 50))
        return (
            next_positions,
            jnp.minimum(min_distances, compute_nearest_distances(next_positions[0])),
        ), None

    carry = start_positions, compute_nearest_distances(start_positions[0])
    (_, squared_distances), _ = jax.lax.scan(step, carry, None, length=STEP_COUNT)
    return (
        jnp.where(squared_distances <= 25, jax.lax.rsqrt(jnp.maximum(squared_distances, 1)), 0)
        .sum(0)
        .mean(0)
    )


def run_generation(genomes, key, pair_count, unroll):
    """Return the offspring and best fitness, given `genomes` [gene, agent, team] for each kind."""
    spawn_key, *kind_keys = jax.random.split(key, 3)
    positions = jax.random.uniform(
        spawn_key, (3, 2, pair_count, EPISODE_COUNT, 1), minval=10, maxval=40
    )
    rovers, drones, pois = jnp.broadcast_to(
        positions, (3, 2, pair_count, EPISODE_COUNT, TEAM_COUNT)
    )
    weights = []
    for genome, input_width in zip(genomes, INPUT_WIDTHS, strict=True):
        first_layer_size = (input_width + 1) * HIDDEN_WIDTH
        first = genome[:first_layer_size].reshape(
            input_width + 1, HIDDEN_WIDTH, pair_count, 1, TEAM_COUNT
        )
        weights.append(
            (
                first,
                genome[first_layer_size:].reshape(HIDDEN_WIDTH + 1, 2, pair_count, 1, TEAM_COUNT),
            )
        )
    fitness = compute_team_reward(weights, [rovers, drones], pois, unroll)
    offspring = []
    for genome, kind_key in zip(genomes, kind_keys, strict=True):
        tournament_key, noise_key, mask_key, shuffle_key = jax.random.split(kind_key, 4)
        entrants = jax.random.randint(
            tournament_key, (4, pair_count, TEAM_COUNT - ELITE_COUNT), 0, TEAM_COUNT
        )
        winners = jnp.take_along_axis(entrants, fitness[entrants].argmax(0)[None], 0)
        children = jnp.take_along_axis(genome, winners, 2)
        is_mutated = jax.random.bernoulli(mask_key, 0.2, children.shape)
        children += 0.3 * is_mutated * jax.random.normal(noise_key, children.shape)
        merged = jnp.concatenate([genome[:, :, jnp.argsort(-fitness)[:ELITE_COUNT]], children], 2)
        order = jax.random.uniform(shuffle_key, (1, pair_count, TEAM_COUNT)).argsort(2)
        offspring.append(jnp.take_along_axis(merged, order, 2))
    return offspring, fitness.max()


def make_benchmark(pair_count, unroll):
    """Return a function that runs several generations, and how many it runs."""
    rng = np.random.default_rng(0)
    sizes = [
        (input_width + 1) * HIDDEN_WIDTH + (HIDDEN_WIDTH + 1) * 2 for input_width in INPUT_WIDTHS
    ]
    genomes = [
        jnp.asarray(rng.uniform(-1, 1, (size, pair_count, TEAM_COUNT)), "float32") for size in sizes
    ]
    keys = jax.random.split(jax.random.key(0), max(1, 40 // pair_count**2))

    @jax.jit
    def run_generations(genomes):
        return jax.lax.scan(
            partial(run_generation, pair_count=pair_count, unroll=unroll), genomes, keys
        )

    return lambda: jax.block_until_ready(run_generations(genomes)), len(keys)
