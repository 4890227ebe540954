"""Exporting a policy as a torch program, which can be loaded without coevo."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map

from coevo.core.files import open_output_file
from domains.core.component import get_signature
from domains.core.errors import InputError
from domains.core.protocol import Domain

Converter = Callable[[Any], Any]


def _to_tensor(array: np.ndarray) -> Any:
    return torch.tensor(np.array(array, np.float32, order="C"))


def build_tanh_network(layers: list[np.ndarray], last_tanh: bool) -> Any:
    """Build a tanh network from standard torch layers.

    Each of `layers` has a row per unit, holding the unit's weights and then its bias. `last_tanh`
    is whether the output layer has a tanh too.
    """
    modules = []
    for rows in layers:
        linear = torch.nn.Linear(1, 1, device="meta")  # on "meta", no random numbers are drawn
        linear.out_features, linear.in_features = rows[:, :-1].shape
        linear.weight = torch.nn.Parameter(_to_tensor(rows[:, :-1]))
        linear.bias = torch.nn.Parameter(_to_tensor(rows[:, -1]))
        modules += [linear, torch.nn.Tanh()]
    return torch.nn.Sequential(*(modules if last_tanh else modules[:-1])).eval()


class NearestNeighbourLookup(torch.nn.Module):
    """A module that returns the row of `table` whose `features` are nearest to the observation."""

    def __init__(self, features: np.ndarray, table: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("features", _to_tensor(features))
        self.register_buffer("table", _to_tensor(table))

    def forward(self, observations: Any) -> Any:
        return self.table[(observations[:, None] - self.features).square().sum(-1).argmin(-1)]


class _Adapter(torch.nn.Module):
    """Applies `convert_inputs` before `module`, and `convert_outputs` after it."""

    def __init__(self, module: Any, convert_inputs: Converter, convert_outputs: Converter) -> None:
        super().__init__()
        self.module = module
        self.convert_inputs = convert_inputs
        self.convert_outputs = convert_outputs

    def forward(self, observations: Any) -> Any:
        return self.convert_outputs(self.module(self.convert_inputs(observations)))


class _RecurrentAdapter(_Adapter):
    def forward(self, observations: Any, memory: Any = None) -> Any:
        outputs, memory = self.module(self.convert_inputs(observations), memory)
        return self.convert_outputs(outputs), memory


class _AppendConstants(torch.nn.Module):
    def __init__(self, constants: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("constants", _to_tensor(constants))

    def forward(self, observations: Any) -> Any:
        constants = self.constants.expand(*observations.shape[:-1], -1)
        return torch.cat([observations, constants], dim=-1)


def _adapt_module(module: Any, convert_inputs: Converter, convert_outputs: Converter) -> Any:
    adapter_class = _RecurrentAdapter if _accepts_memory(module) else _Adapter
    return adapter_class(module, convert_inputs, convert_outputs).eval()


def append_inputs(module: Any, constants: np.ndarray) -> Any:
    """Wrap `module` so that `constants` [input] are appended to each of its observations."""
    return _adapt_module(module, _AppendConstants(constants), torch.nn.Identity())


def append_action_converter(module: Any, domain: Domain, agent_index: int) -> Any:
    """Wrap `module` so that it returns the agent's actions in the domain's own action format."""
    convert = domain.make_action_converter(
        agent_index,
        torch,
        lambda array: _to_tensor(array) if array.dtype.kind == "f" else torch.tensor(array),
    )
    return module if convert is None else _adapt_module(module, torch.nn.Identity(), convert)


def _accepts_memory(module: Any) -> bool:
    return len(get_signature(module.forward).parameters) > 1


def export_module(module: Any, input_count: int, path: Path) -> None:
    """Save a module with `input_count` inputs as a .pt2 file that accepts any batch size."""
    example: tuple[Any, ...] = (torch.zeros(3, input_count),)
    if _accepts_memory(module):
        with torch.no_grad():
            example += (module(*example)[1],)
    shapes = tree_map(lambda tensor: [torch.export.Dim.AUTO] * tensor.dim(), example)
    try:
        program = torch.export.export(module, example, dynamic_shapes=shapes)
    except Exception as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"torch cannot trace this module ({cause}); use to_torch instead"
        ) from error
    with open_output_file(path) as file:
        torch.export.save(program, file)
