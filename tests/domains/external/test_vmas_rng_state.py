"""The parts of VMAS's device handling that need no GPU. tests/test_cuda.py has the others."""

import numpy as np
import pytest
import torch

import coevo
from domains.external.vmas_rng_state import CpuSamplingMode

SAMPLERS = {
    "rand": lambda device: torch.rand(3, 7, device=device),
    "randint": lambda device: torch.randint(0, 9, (5,), device=device),
    "randperm": lambda device: torch.randperm(6, device=device),
    "normal": lambda device: torch.normal(1.0, 2.0, (20,), device=device),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_cpu_sampling_mode_advances_the_cpu_generator_for_another_device(name):
    with torch.random.fork_rng(devices=[]):
        SAMPLERS[name]("cpu")
        expected_state = torch.get_rng_state()

    with torch.random.fork_rng(devices=[]), CpuSamplingMode():
        sample = SAMPLERS[name]("meta")
        assert torch.equal(torch.get_rng_state(), expected_state)
    assert sample.is_meta


def test_vmas_never_reseeds_the_cuda_generators(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    domain = coevo.build({"domain": {"type": "vmas", "scenario": "balance", "steps": 2}}).domain

    domain.reset(np.array([7]))
    domain.reference.reset(np.array([7]))

    assert seeds == []


def test_each_device_has_its_own_copy_of_a_builtin_scenario():
    def get_scenario_class(device):
        domain = {"type": "vmas", "scenario": "dispersion", "steps": 2, "device": device}
        return type(coevo.build({"domain": domain}).domain.make_env(1).scenario)

    assert get_scenario_class("cpu") is get_scenario_class("cpu")
    assert get_scenario_class("cpu") is not get_scenario_class("cpu:0")


def test_an_unavailable_device_raises_input_error():
    domain = {"type": "vmas", "scenario": "balance", "device": "cuda:99"}
    with pytest.raises(coevo.InputError, match=r'domain\.device = "cuda:99".*torch cannot use it'):
        coevo.build({"domain": domain})
