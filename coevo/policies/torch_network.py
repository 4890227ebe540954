"""One torch module, run with a different flat genome for each team."""

import copy
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.func import vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from coevo.policies.protocol import Dense
from domains.core.component import get_signature
from domains.core.errors import InputError
from domains.core.protocol import Agent

Weights = dict[str, Any]
_CALL_LOCK = threading.Lock()  # a call swaps a module's weights, and tracing is not thread-safe


class Network:
    """A torch module whose trainable parameters, flattened in order, are the genome."""

    def __init__(self, module: Any, agent: Agent, device: str, name: str) -> None:
        module = _unwrap_compiled(module)
        self.module = module.float().to(device).eval()
        self.agent = agent
        self.device = device
        trainable = {key: value for key, value in module.named_parameters() if value.requires_grad}
        self.shapes = {key: parameter.shape for key, parameter in trainable.items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        self._trace_cache: dict[Any, Any] = {}
        names = {id(parameter): key for key, parameter in trainable.items()}
        # Where each evolved parameter is stored. A shared parameter has several slots.
        self._parameter_slots = [
            (layer._parameters, key, parameter, names[id(parameter)])
            for layer in module.modules()
            for key, parameter in layer._parameters.items()
            if id(parameter) in names
        ]
        self._check_module(name)

    def _check_module(self, name: str) -> None:
        if not self.sizes:
            raise InputError(f"{name} has no parameters to evolve")
        weights, observations = self._sample_inputs
        expected_shape = [3, self.agent.actions]
        try:
            outputs, repeated_outputs = (
                self._forward_sequential(_split_teams(weights), observations, None)[0]
                for _ in range(2)
            )
        except Exception as error:
            input_shape = f"[batch, {self.agent.observations}]"
            raise InputError(f"{name} failed on observations {input_shape}: {error}") from error
        if (shape := [*outputs.shape[1:]]) != expected_shape:
            raise InputError(
                f"{name} returned shape {shape} for a batch of 3 observations, not {expected_shape}"
            )
        if not torch.allclose(outputs, repeated_outputs, 0, 0, equal_nan=True):
            raise InputError(
                f"{name} gave different outputs for equal inputs. It must sample no random "
                "numbers, and must return any state as `memory`"
            )
        self._check_batch_independence(name)

    def _check_batch_independence(self, name: str) -> None:
        """Raise InputError if one episode's outputs depend on the other episodes of its batch."""
        weights, observations = self._sample_inputs
        team_weights = _split_teams(weights)
        outputs = []
        for batch in observations, observations[:, [1, 1, 1]]:
            memory = None
            # Episodes may mix only through the memory, or only for large observations.
            for scale in 1, 1, 1, 1000:
                step_outputs, memory = self._forward_sequential(team_weights, scale * batch, memory)
                outputs.append(step_outputs[:, 1])
        mixed, repeated = torch.stack(outputs).chunk(2)
        if not torch.allclose(mixed, repeated, atol=1e-6, equal_nan=True):
            difference = (mixed - repeated).abs().max()
            raise InputError(
                f"{name}: the outputs for one episode changed by {difference:.2g} "
                "when only the other episodes of the batch changed. Its input is "
                "[batch, observation], and the rows must stay independent. nn.GRU, nn.LSTM and "
                "attention read a 2-D input as one sequence, so add a time axis or use nn.GRUCell"
            )

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether the module takes memory: it requires a second argument, or accepts one and has a
        `memory_size`, or returns a tuple."""
        signature = get_signature(self.module.forward)
        try:
            signature.bind("observations")
        except TypeError:
            return True
        if hasattr(self.module, "memory_size") and len(signature.parameters) > 1:
            return True
        with torch.no_grad():
            return isinstance(self.module(self._sample_inputs[1][0]), tuple)

    @cached_property
    def _sample_inputs(self) -> tuple[Weights, Any]:
        rng = np.random.default_rng(0)
        weights = self.unflatten_genomes(rng.uniform(-1, 1, (2, sum(self.sizes))))
        return weights, self.to_tensor(rng.random((2, 3, self.agent.observations)))

    @cached_property
    def supports_vmap(self) -> bool:
        """Whether vmap can run the module for all teams at once. It cannot for torch's own GRU and
        LSTM, for example."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error")  # vmap warns when it falls back to a loop
                _, memory = self._forward_batched(*self._sample_inputs, None)
                self._forward_batched(*self._sample_inputs, memory)
        except Exception:
            return False
        return True

    @cached_property
    def dense_layers(self) -> list[Dense]:
        """The linear and recurrent layers. A test call shows which inputs are observations."""
        inputs: dict[str, Any] = {}
        hooks = [
            layer.register_forward_pre_hook(
                lambda _, arguments, key=name: inputs.update({key: arguments})
            )
            for name, layer in self.module.named_modules()
            if isinstance(layer, torch.nn.Linear | torch.nn.RNNCellBase | torch.nn.RNNBase)
        ]
        sample_weights, sample_observations = self._sample_inputs
        with _CALL_LOCK:
            self._forward_sequential(_split_teams(sample_weights), sample_observations, None)
        for hook in hooks:
            hook.remove()
        observations = sample_observations[-1].cpu().numpy()
        gene_ranges = np.split(np.arange(sum(self.sizes)), np.cumsum(self.sizes)[:-1])
        gene_indices = {
            name: indices.reshape(shape)
            for (name, shape), indices in zip(self.shapes.items(), gene_ranges, strict=True)
        }
        layers = []
        for name, weights in gene_indices.items():
            layer_name, dot, parameter_name = name.rpartition(".")
            if layer_name in inputs and weights.ndim == 2:
                reads = np.full(weights.shape[1], -1)
                is_input_weight = parameter_name in ("weight", "weight_ih", "weight_ih_l0")
                if inputs[layer_name] and is_input_weight and weights.size:
                    layer_inputs = inputs[layer_name][0].cpu().numpy().reshape(-1, len(reads))
                    is_equal = (layer_inputs[:, :, None] == observations[-1]).any(axis=0)
                    reads[is_equal.nonzero()[0]] = is_equal.nonzero()[1]
                biases = gene_indices.get(
                    layer_name + dot + parameter_name.replace("weight", "bias")
                )
                layers.append(Dense(weights, biases, reads))
        return layers

    def to_tensor(self, array: np.ndarray) -> Any:
        """Return an array as a float32 tensor on the module's device."""
        return torch.from_numpy(np.array(array, np.float32, order="C")).to(self.device)

    def get_module_genome(self) -> np.ndarray:
        """Return the module's own trainable parameters as a new genome [gene]."""
        parameters = [self.module.get_parameter(name).flatten() for name in self.shapes]
        return torch.cat(parameters).numpy(force=True)

    def unflatten_genomes(self, genomes: Any) -> Weights:
        """Split an array or a tensor [team, gene] into named parameters, each with a team axis."""
        genomes = genomes[:, : sum(self.sizes)]
        tensor = genomes.to(self.device) if torch.is_tensor(genomes) else self.to_tensor(genomes)
        chunks = tensor.split(self.sizes, dim=1)
        named_chunks = zip(self.shapes.items(), chunks, strict=True)
        return {
            name: chunk.reshape(len(chunk), *shape).contiguous()
            for (name, shape), chunk in named_chunks
        }

    def bind_genomes(self, genomes: Any) -> Callable[[Any, Any], tuple[Any, Any]]:
        """Return the forward pass of the teams `genomes` [team, gene]. It maps observations
        [team, episode, observation] and memory to outputs [team, episode, action] and new memory.
        """
        weights = self.unflatten_genomes(genomes)
        with _CALL_LOCK:
            is_batched = not _requires_gradients(weights) and self.supports_vmap
        if is_batched:
            forward = partial(self._forward_traced, weights)
        else:  # split once, since autograd would otherwise differentiate a split for each step
            forward = partial(self._forward_sequential, _split_teams(weights))

        def call_forward(observations: Any, memory: Any) -> tuple[Any, Any]:
            with _CALL_LOCK, _use_reproducible_cudnn() if observations.is_cuda else nullcontext():
                return forward(observations, memory)

        return call_forward

    def _forward_traced(self, weights: Weights, observations: Any, memory: Any) -> Any:
        # vmap's overhead exceeds the cost of a small network, and tracing removes it.
        key = observations.shape, memory is None
        if key not in self._trace_cache:
            tracer = make_fx(
                lambda params, inputs, state: self._forward_batched(params, inputs, state)
            )
            # If memory held one tensor twice, the trace would assume that it always does.
            cloned_memory = tree_map_only(torch.Tensor, torch.clone, memory)
            self._trace_cache[key] = tracer(weights, observations, cloned_memory)
        return self._trace_cache[key].forward(weights, observations, memory)

    def make_initial_memory(self, batch: int) -> Any:
        """Return an episode's initial memory: zeros [batch, memory_size], or None if the module has
        no `memory_size`."""
        size = getattr(self.module, "memory_size", None)
        return None if size is None else torch.zeros(batch, size, device=self.device)

    def _call_with_weights(self, weights: Weights, *arguments: Any) -> Any:
        """Call the module with these weights, and then restore its own.

        torch's `functional_call` would fail to restore a layer that is used twice.
        """
        try:
            self._install_weights(weights)
            return self.module(*arguments)
        finally:
            self._install_weights({})

    def _install_weights(self, weights: Weights) -> None:
        for parameters, key, original, name in self._parameter_slots:
            parameters[key] = weights.get(name, original)

    def _forward_team(self, weights: Weights, observations: Any, memory: Any) -> tuple[Any, Any]:
        if not self.is_recurrent:
            return self._call_with_weights(weights, observations), ()
        if memory is None:
            memory = self.make_initial_memory(len(observations))
        else:  # the module may modify its memory, and counterfactuals reuse past memories
            memory = tree_map_only(torch.Tensor, torch.clone, memory)
        outputs, memory = self._call_with_weights(weights, observations, memory)
        return outputs, memory

    @torch.no_grad()
    def _forward_batched(self, weights: Weights, observations: Any, memory: Any) -> Any:
        return vmap(self._forward_team, (0, 0, None if memory is None else 0))(
            weights, observations, memory
        )

    def _forward_sequential(
        self, team_weights: list[Weights], observations: Any, memory: Any
    ) -> tuple[Any, Any]:
        with torch.set_grad_enabled(_requires_gradients(team_weights[0])):
            results = [
                self._forward_team(team_weights[team], inputs, memory and memory[team])
                for team, inputs in enumerate(observations)
            ]
        return torch.stack([outputs for outputs, _ in results]), [
            next_memory for _, next_memory in results
        ]

    def build_standalone_module(self, genome: np.ndarray) -> Any:
        """Return a CPU copy of the module that holds one genome and acts as it does in coevo."""
        module = copy.deepcopy(self.module).cpu()
        weights = self.unflatten_genomes(genome[None])
        module.load_state_dict({name: weight[0] for name, weight in weights.items()}, strict=False)
        limit = np.inf if self.agent.discrete else 1.0
        if self.is_recurrent:
            return _RecurrentWrapper(module, limit).eval()
        return torch.nn.Sequential(module, torch.nn.Hardtanh(-limit, limit)).eval()


def _split_teams(weights: Weights) -> list[Weights]:
    """Return each team's parameters, given `weights` whose first axis is the team."""
    return [dict(zip(weights, team, strict=True)) for team in zip(*weights.values(), strict=True)]


def _requires_gradients(weights: Weights) -> bool:
    return bool(next(iter(weights.values())).requires_grad)


@contextmanager
def _use_reproducible_cudnn() -> Iterator[None]:
    """Make cuDNN deterministic, and use float32 instead of its default TF32, in a `with` block.

    `torch.backends.cudnn.flags` would raise if the caller has set any `fp32_precision`.
    """
    cudnn = torch.backends.cudnn
    settings = [
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
        (cudnn.conv, "fp32_precision", "ieee"),
        (cudnn.rnn, "fp32_precision", "ieee"),
    ]
    outer_settings = [(owner, name, getattr(owner, name)) for owner, name, _ in settings]
    try:
        for setting in settings:
            setattr(*setting)
        yield
    finally:
        for setting in outer_settings:
            setattr(*setting)


def _unwrap_compiled(module: Any) -> Any:
    """Remove `torch.compile` from a module and its children, since coevo does its own tracing."""
    module = getattr(module, "_orig_mod", module)
    module._compiled_call_impl = None
    for name, child in module._modules.items():
        module._modules[name] = child if child is None else _unwrap_compiled(child)
    return module


class _RecurrentWrapper(torch.nn.Module):
    """Wraps a recurrent module for export, and clamps its outputs.

    All-zero memory marks the start of an episode, since an exported graph cannot take None.
    """

    def __init__(self, module: Any, limit: float) -> None:
        super().__init__()
        self.module = module
        self.limit = limit

    def forward(self, observations: Any, memory: Any = None) -> tuple[Any, Any]:
        if size := getattr(self.module, "memory_size", None):
            result = self.module(
                observations,
                observations.new_zeros(len(observations), size) if memory is None else memory,
            )
        elif memory is None:
            result = self.module(observations, None)
        else:
            is_initial = sum(leaf.abs().sum() for leaf in tree_leaves(memory)) == 0
            initial_result = self.module(observations, None)
            later_result = self.module(observations, memory)
            result = tree_map(
                lambda initial, later: torch.where(is_initial, initial, later),
                initial_result,
                later_result,
            )
        return result[0].clamp(-self.limit, self.limit), result[1]
