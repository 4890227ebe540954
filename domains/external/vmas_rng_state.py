"""Random numbers for a VMAS episode that depend on neither its batch nor its device.

VMAS has one random state for all environments. So a scenario that draws noise in mid-episode gives
a row different numbers in a batch than the row would get alone. And a scenario samples on its own
device, whose generator gives other numbers for a seed than the CPU's does.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from vmas.simulator.environment import Environment

from domains.external.rng_state import RNG_LOCK

# For each random function: the function that allocates its result (None if it works in place), and
# the tensor method that fills the result.
_RANDOM_FUNCTIONS = {
    torch.rand: (torch.empty, "uniform_"),
    torch.randn: (torch.empty, "normal_"),
    torch.rand_like: (torch.empty_like, "uniform_"),
    torch.randn_like: (torch.empty_like, "normal_"),
    torch.Tensor.uniform_: (None, "uniform_"),
    torch.Tensor.normal_: (None, "normal_"),
}
# The torch functions and tensor methods that `CpuSamplingMode` runs on the CPU.
_SAMPLER_NAMES = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"),
    *("bernoulli", "binomial", "multinomial", "normal", "poisson"),
    *("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_"),
    *("normal_", "random_", "uniform_"),
    *("_sample_dirichlet", "_standard_gamma"),  # for torch.distributions
}


class VmasRngState:
    """The private random state of one environment on `device`, as `env.seed(seed)` would set it.

    Use it instead of VMAS's `seed` arguments, which also reseed the caller's CUDA generators.
    `states` has the three states of `Environment.vmas_random_state`, and then the state of the
    generator of `device`, unless that is the CPU.
    """

    def __init__(self, seed: int, device: Any) -> None:
        self.device = torch.device(device)
        self.states = [
            torch.Generator().manual_seed(seed).get_state(),
            np.random.RandomState(seed).get_state(),
            random.Random(seed).getstate(),
        ]
        if self.device.type != "cpu":
            self.states.append(torch.Generator(self.device).manual_seed(seed).get_state())

    @contextmanager
    def activate_rng_state(self, sample_on_cpu: bool = True) -> Iterator[None]:
        """Make VMAS draw from this state for the duration of a `with` block.

        `sample_on_cpu=False` avoids the overhead that `CpuSamplingMode` adds to every torch call.
        Draws on the device then still advance `states`, but differ from the CPU's.
        """
        is_cpu = self.device.type == "cpu"
        with (
            RNG_LOCK,
            nullcontext() if is_cpu else self._activate_device_state(),
            CpuSamplingMode() if sample_on_cpu and not is_cpu else nullcontext(),
        ):
            Environment.vmas_random_state[:] = self.states[:3]
            yield
            self.states = [*Environment.vmas_random_state, *self.states[3:]]

    @contextmanager
    def _activate_device_state(self) -> Iterator[None]:
        """Swap the state of the device's generator, which VMAS neither saves nor restores."""
        backend = torch.get_device_module(self.device)
        outer_state = backend.get_rng_state(self.device)
        backend.set_rng_state(self.states[3], self.device)
        try:
            yield
            self.states = [*self.states[:3], backend.get_rng_state(self.device)]
        finally:
            backend.set_rng_state(outer_state, self.device)


class CpuSamplingMode(TorchFunctionMode):
    """A context in which random tensors are sampled on the CPU, and then moved to their device."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name not in _SAMPLER_NAMES or kwargs.get("generator") is not None:
            return function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        cpu_args, cpu_kwargs = tree_map_only(torch.Tensor, _copy_to_cpu, (args, kwargs))
        if kwargs.get("device") is not None:
            cpu_kwargs["device"] = "cpu"
        sample = function(*cpu_args, **cpu_kwargs)
        if name.endswith("_"):
            return tensors[0].copy_(sample)
        if kwargs.get("out") is not None:
            return kwargs["out"].resize_(sample.shape).copy_(sample)
        if kwargs.get("device") is not None:
            return sample.to(kwargs["device"])
        return sample.to(tensors[0].device) if tensors else sample


def _copy_to_cpu(tensor: Any) -> Any:
    """Return a CPU copy with the same strides, since torch's sampling algorithm depends on them."""
    if tensor.is_cpu or 0 in tensor.stride():  # `copy_` cannot write to an expanded tensor
        return tensor.cpu()
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)


class PerSeedRngMode(TorchFunctionMode):
    """A context in which each row of a random tensor gets the numbers its episode would get alone.

    `generators` has a generator for each seed, and `seed_indices` [row] gives each row's index into
    it. `shapes` records the shape per row of every draw.
    """

    def __init__(self, generators: list[Any], seed_indices: Any) -> None:
        super().__init__()
        self.generators = generators
        self.seed_indices = seed_indices
        self.shapes: list[tuple[int, ...]] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function not in _RANDOM_FUNCTIONS or "generator" in kwargs:
            return function(*args, **kwargs)
        allocate, fill_method = _RANDOM_FUNCTIONS[function]
        result = allocate(*args, **kwargs) if allocate else args[0]
        if result.shape[:1] != self.seed_indices.shape:
            return function(*args, **kwargs)
        fill_args = () if allocate else args[1:]
        fill_kwargs = {} if allocate else kwargs
        rows = torch.empty(len(self.generators), *result.shape[1:], dtype=result.dtype)
        for row, generator in zip(rows, self.generators, strict=True):
            getattr(row, fill_method)(*fill_args, **fill_kwargs, generator=generator)
        self.shapes.append(tuple(result.shape[1:]))
        return result.copy_(rows.to(self.seed_indices.device)[self.seed_indices])
