import functools
import types

import numpy as np
import pytest
import torch

from coevo.plugins.object_graph import ObjectGraph


class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.head = torch.nn.Linear(1, 2)
        self.register_buffer("gain", torch.tensor(gain))


def make_closure(value):
    return lambda: value


@pytest.mark.parametrize(
    "make_object",
    [
        lambda n: make_closure(types.SimpleNamespace(sign=n)),
        lambda n: make_closure({"a": [np.arange(5000) == 2500 + n]}),
        lambda n: make_closure({"a", "b", str(n)}),
        lambda n: functools.partial(make_closure, n),
        lambda n: functools.cache(make_closure(n)),
        lambda n: np.vectorize(make_closure(n)),
        lambda n: type("Mine", (), {"size": property(make_closure(n))}),
        lambda n: lambda *, scale=n: scale,
        lambda n: Gain(float(n)),
    ],
)
def test_an_objects_digest_depends_only_on_its_contents(make_object):
    first, repeated, second = (
        ObjectGraph(make_object(n), ignore_weights=True).digest for n in (1, 1, 2)
    )
    assert first == repeated != second
