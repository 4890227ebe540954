"""A JaxMARL environment as a domain. Complete episodes are compiled into one call."""

import contextlib
import io
import json
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, cast
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from PIL import Image, ImageSequence

from domains.core.component import Count, Device, make_function_validator, resolve_function
from domains.core.errors import InputError
from domains.external.domain import ExternalDomain
from domains.external.episode_runner import EpisodeRunner
from domains.external.equivalence_check import AdapterSelection
from domains.external.factories import call_factory
from domains.external.jax_cache import enable_compilation_cache
from domains.external.jaxmarl_wrappers import (
    disable_auto_reset,
    find_mask_function,
    unwrap_env,
    unwrap_state,
)
from domains.external.known_environments import find_environment_family, unwrap_smax_state
from domains.external.simulator import ReplayFunction, Simulator, TimeStep

# By default each process reserves 75% of a GPU's memory, so a second worker could not start. JAX
# reads this variable when it creates its first array, which importing JaxMARL does.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
enable_compilation_cache()

# JaxMARL prints on import, and points both streams at the terminal, which would silence a notebook.
with mock.patch.multiple(sys, stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr):
    import jaxmarl
    from jaxmarl.environments import mpe, overcooked, overcooked_v2, smax

# Otherwise XLA selects GPU kernels by timing them, so two workers could round differently.
_GPU_COMPILER_OPTIONS = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}
_RESET_CHUNK_SIZE = 64


class JaxMARL(ExternalDomain):
    """A JaxMARL environment. `env` is an id for `jaxmarl.make`, or a class or factory function."""

    env: Annotated[Any, make_function_validator(jaxmarl.registered_envs)]
    steps: Count = 100
    device: Device = "cpu"

    @property
    def _is_builtin(self) -> bool:
        """Whether the environment comes with JaxMARL, so that the equivalence check is skipped.

        Those environments are pure functions, so batching cannot change them, and the benchmarks
        run the check on them. Skipping it saves two compilations in every process.
        """
        return self.env in jaxmarl.registered_envs

    @cached_property
    def _shared_objects(self) -> dict[str, Any]:
        """The objects that this domain shares with those that differ from it only in `steps`.

        Sharing saves tracing and compiling them again. A user's code is not shared, since it may
        read a file or a global variable that changes.
        """
        settings = {name: value for name, value in self if name in JaxMARL.model_fields}
        if type(self) is JaxMARL and self._is_builtin:
            with contextlib.suppress(TypeError):  # `args` may hold any object
                return _get_shared_objects(json.dumps(settings | {"steps": None}))
        return {}

    def _build_once[T](self, name: str, build: Callable[[], T]) -> T:
        if name not in self._shared_objects:
            self._shared_objects[name] = build()
        return cast(T, self._shared_objects[name])

    @cached_property
    def reference(self) -> Simulator:
        return self._build_once("reference", self.make_reference)

    @cached_property
    def episode_runner(self) -> EpisodeRunner:
        runner = self._build_once("runner", lambda: self._make_episode_runner(self.simulator))
        return runner.copy_with_steps(self.steps)

    def make_reference(self) -> Simulator:
        return self._make_adapter(_BuiltinAdapter if self._is_builtin else _ReferenceAdapter)

    def list_simulator_factories(self) -> list[Callable[[], Simulator]]:
        return [lambda: self.reference if self._is_builtin else self._make_adapter(JaxSimulator)]

    def select_adapter(self) -> AdapterSelection:
        if self._is_builtin:
            return AdapterSelection(0, is_repeatable=True, rejection_reason="")
        return super().select_adapter()

    def get_error_hint(self, reason: str) -> str:
        return "keep all of an episode's state in what `reset` and `step_env` return"

    def _make_adapter(self, adapter_class: type[JaxSimulator]) -> Simulator:
        platform, _, device_index = self.device.partition(":")
        try:
            device = jax.devices(platform)[int(device_index or 0)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise InputError(
                f"domain.device = {self.device!r}: JAX cannot use it ({error})"
            ) from None
        factory = (
            partial(_make_builtin_env, self.env)
            if self._is_builtin
            else resolve_function(self.env, {})
        )
        with jax.default_device(device):
            env = call_factory("env", factory, **self.copy_args())
            try:
                return adapter_class(env, device)
            except Exception as error:
                raise InputError(
                    f"domain.env: {type(env).__name__} does not follow JaxMARL's interface, in "
                    "which `reset` and `step` accept and return a dict with one entry per agent "
                    f"({type(error).__name__}: {str(error).partition(chr(10))[0]})"
                ) from error


@lru_cache(maxsize=8)
def _get_shared_objects(settings_json: str) -> dict[str, Any]:
    return {}


def _make_builtin_env(name: str, **args: Any) -> Any:
    """Call `jaxmarl.make`, after looking up any SMAX scenario or Overcooked layout by name.

    A config cannot hold those objects themselves.
    """
    if "SMAX" in name and isinstance(args.get("scenario"), str):
        args["scenario"] = smax.map_name_to_scenario(args["scenario"])
    if name == "overcooked" and isinstance(args.get("layout"), str):
        args["layout"] = overcooked.overcooked_layouts[args["layout"]]
    return jaxmarl.make(name, **args)


class JaxSimulator(Simulator):
    """The batched JaxMARL adapter. Its `env_state` is an immutable state and key per episode."""

    xp = jnp
    vmap = staticmethod(jax.vmap)

    def __init__(self, env: Any, device: Any) -> None:
        self.env = disable_auto_reset(env)
        self.device = device
        self.base_env = unwrap_env(env)
        self.family = find_environment_family(self.base_env)
        self.names = list(map(str, env.agents))
        self.declared_time_limit = getattr(env, "max_steps", None)
        self.extra_steps = self.family.extra_steps if self.family.is_known else None
        self.action_spaces = list(map(env.action_space, env.agents))
        # A wrapper that overrides `action_space` changes what its actions mean.
        has_base_spaces = env.action_space == self.base_env.action_space
        self.null_actions = [
            self.family.get_null_action(space) if has_base_spaces else None
            for space in self.action_spaces
        ]
        self.has_positions = self.family.position_function is not None
        self._mask_function = find_mask_function(env)
        self._compiled_reset = self.compile_function(
            jax.vmap(lambda seed: self._cast_to_step_types(self._reset_episode(seed)))
        )
        self._compiled_get_positions = self.compile_function(jax.vmap(self._get_episode_positions))
        time_step_spec = jax.eval_shape(self._reset_episode, np.uint32(0))
        # Some environments declare observation sizes that differ from the actual ones.
        self.observation_sizes = [len(observation) for observation in time_step_spec.observations]
        actions = [jax.eval_shape(space.sample, jax.random.key(0)) for space in self.action_spaces]
        self._step_state_spec = self._infer_state_spec(time_step_spec.env_state, actions)

    def _infer_state_spec(self, env_state_spec: Any, actions: list[Any]) -> Any:
        """Return the dtypes and shapes of the state once a step no longer changes them.

        That takes several steps if the state has a queue, which floats enter one by one.
        """

        def list_types(spec: Any) -> list[Any]:
            return [(leaf.dtype, leaf.shape) for leaf in jax.tree.leaves(spec)]

        for _ in jax.tree.leaves(env_state_spec):
            previous_types = list_types(env_state_spec)
            env_state_spec = jax.eval_shape(self._step_episode, env_state_spec, actions)[
                0
            ].env_state
            if list_types(env_state_spec) == previous_types:
                break
        return env_state_spec[0]

    def _make_time_step(self, observations: Any, state: Any, key: Any) -> TimeStep:
        agents = self.env.agents
        masks = self._mask_function(state) if self._mask_function else {}
        return TimeStep(
            (state, key),
            [ravel_pytree(observations[agent])[0].astype(jnp.float32) for agent in agents],
            [masks[agent].ravel() != 0 if agent in masks else None for agent in agents],
        )

    def _reset_episode(self, seed: Any) -> TimeStep:
        key, reset_key = jax.random.split(jax.random.key(seed))
        observations, state = self.env.reset(reset_key)
        return self._make_time_step(observations, state, key)

    def _step_episode(self, env_state: Any, actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        agents = self.env.agents
        state, key = env_state
        key, step_key = jax.random.split(key)
        joint_action = dict(zip(agents, actions, strict=True))
        observations, next_state, rewards, dones, info = self.env.step(
            step_key, state, joint_action
        )

        def stack_rewards(agent_rewards: Any) -> Any:
            return jnp.array([jnp.float32(agent_rewards[agent]).reshape(()) for agent in agents])

        def stack_metric(value: Any) -> Any:
            """Convert a dict by agent, an array [agent] or the team's number to [agent]."""
            if isinstance(value, dict):
                return stack_rewards(value)
            return jnp.broadcast_to(jnp.ravel(value).astype(jnp.float32), len(agents))

        reward_rows = [
            stack_rewards(rewards),
            self.read_shaped_reward(info, stack_rewards, jnp.zeros(len(agents))),
            *self.metric_reader.read_values(info, stack_metric, jnp.zeros(len(agents))),
        ]
        time_step = self._make_time_step(observations, next_state, key)
        return time_step, jnp.array(reward_rows), jnp.reshape(dones["__all__"], ()) != 0

    def _cast_to_step_types(self, time_step: TimeStep) -> TimeStep:
        """Cast the state to the dtypes and shapes that a step returns, as a compiled loop needs.

        An initial state often has other types, such as an integer 0 where later states have floats.
        """

        def cast_leaf(leaf: Any, spec: Any) -> Any:
            return jnp.asarray(leaf, spec.dtype).reshape(spec.shape)

        state, key = time_step.env_state
        return time_step._replace(
            env_state=(jax.tree.map(cast_leaf, state, self._step_state_spec), key)
        )

    def _get_episode_positions(self, env_state: Any) -> Any:
        position_function: Any = self.family.position_function
        return position_function(self.base_env, unwrap_state(self.env, env_state[0]))

    def reset(self, seeds: np.ndarray) -> TimeStep:
        time_step: TimeStep = self._compiled_reset(self.from_numpy(seeds.astype(np.uint32)))
        return time_step

    def step(self, env_state: Any, actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        time_step, rewards, is_over = jax.vmap(self._step_episode)(env_state, actions)
        return jax.vmap(self._cast_to_step_types)(time_step), rewards, is_over

    def save_snapshot(self, env_state: Any) -> None:
        """Does nothing: JAX states are immutable."""

    def load_snapshot(self, env_state: Any, snapshot: Any) -> None:
        """Does nothing: JAX states are immutable."""

    def get_positions(self, env_state: Any) -> Any:
        return self._compiled_get_positions(env_state)

    def from_numpy(self, values: np.ndarray) -> Any:
        return jax.device_put(values, self.device)

    def compile_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.device.platform == "cpu":
            return jax.jit(function)
        return _use_full_precision(jax.jit(function, compiler_options=_GPU_COMPILER_OPTIONS))

    def scan(
        self, step_function: Callable[[Any, Any], Any], carry: Any, inputs: Sequence[Any]
    ) -> Any:
        return jax.lax.scan(
            lambda carry, step_inputs: step_function(carry, step_inputs)[:2], carry, inputs
        )[1]

    def render_frames(self, seeds: np.ndarray, replay: ReplayFunction) -> list[np.ndarray]:
        env_states = (
            jax.tree.map(lambda leaf: leaf[0], env_state) for env_state in replay(self.reset(seeds))
        )
        states = [unwrap_state(self.env, state) for state, _ in env_states]
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
            path = Path(directory, "episode.gif")
            self._write_gif(states, str(path))
            with Image.open(path) as gif:
                return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]

    def _write_gif(self, states: list[Any], path: str) -> None:
        """Write `states` to a GIF file, with the visualiser for the environment's family."""
        from jaxmarl.viz import overcooked_v2_visualizer, overcooked_visualizer, visualizer
        from matplotlib import pyplot

        env = self.base_env
        if isinstance(env, overcooked.Overcooked):
            overcooked_visualizer.OvercookedVisualizer().animate(states, env.agent_view_size, path)
            return
        if isinstance(env, overcooked_v2.OvercookedV2):
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
            overcooked_v2_visualizer.OvercookedV2Visualizer().animate(stacked, path)
            return
        if isinstance(env, mpe.SimpleMPE):
            renderer = mpe.MPEVisualizer(env, states)
        elif "SMAX" in type(env).__name__:
            names = getattr(env, "all_agents", env.agents)
            smax_states = map(unwrap_smax_state, states)
            state_sequence = [
                (None, state, dict(zip(names, state.prev_attack_actions, strict=True)))
                for state in smax_states
            ]
            renderer = visualizer.SMAXVisualizer(env, state_sequence)
            renderer.have_expanded = True  # one frame per step, with no interpolation
            renderer.update = lambda t: env.update_render(renderer.im, state_sequence[t], 0, t)
        else:
            renderer = visualizer.Visualizer(env, states)
        renderer.animate(path, view=False)
        pyplot.close(renderer.fig)


class _BuiltinAdapter(JaxSimulator):
    """The adapter for JaxMARL's own environments.

    Where it cannot change a result, `reset` runs in chunks of one size, so that it compiles once.
    """

    def reset(self, seeds: np.ndarray) -> TimeStep:
        if not (self.family.is_reset_batch_invariant and self.device.platform == "cpu"):
            return super().reset(seeds)
        unique_seeds, spawn_indices = np.unique(seeds, return_inverse=True)
        chunk_count = -(-len(unique_seeds) // _RESET_CHUNK_SIZE)
        chunks = map(super().reset, np.resize(unique_seeds, (chunk_count, _RESET_CHUNK_SIZE)))
        return cast(TimeStep, _gather_rows(list(chunks), spawn_indices))


@jax.jit
def _gather_rows(chunks: list[TimeStep], indices: np.ndarray) -> Any:
    """Concatenate the batches `chunks`, and return their rows at `indices`."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[indices], *chunks)


class _ReferenceAdapter(JaxSimulator):
    """The reference adapter, which runs one episode with no batching, casting or compiled loop."""

    def reset(self, seeds: np.ndarray) -> TimeStep:
        seed = self.from_numpy(np.array(seeds[0], np.uint32))
        return _add_batch_axis(_use_full_precision(self._reset_episode)(seed))

    def step(self, env_state: Any, actions: list[Any]) -> tuple[TimeStep, Any, Any]:
        time_step, rewards, is_over = self._step_episode(
            env_state, [action[0] for action in actions]
        )
        return _add_batch_axis(time_step), rewards[None], is_over[None]

    def get_positions(self, env_state: Any) -> Any:
        return self._get_episode_positions(env_state)[None]

    def compile_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return _use_full_precision(function)


def _use_full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with float32 matrix products. A GPU's default, TF32, has errors of 1e-3."""

    def call_function(*args: Any) -> Any:
        with jax.default_matmul_precision("float32"):
            return function(*args)

    return call_function


def _add_batch_axis(time_step: TimeStep) -> TimeStep:
    return TimeStep(time_step.env_state, *jax.tree.map(lambda leaf: leaf[None], time_step[1:]))
