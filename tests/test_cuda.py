"""`device = "cuda"` against the CPU. These tests are skipped without an NVIDIA GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w
import torch
from numpy.testing import assert_allclose, assert_array_equal

from domains.external.rng_state import GlobalRngState
from domains.external.vmas_rng_state import CpuSamplingMode
from tests.coevo.policies.support import POLICIES
from tests.domains.external.fake_environments import LineOptions, make_line_table
from tests.support import (
    build_setup,
    make_random_genomes,
    read_csv_files,
    run_cli_subprocess,
    run_rollout,
)

DEVICE = "cuda"
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

BALANCE = {"type": "vmas", "scenario": "balance", "steps": 4}
JAX_SPREAD = {"type": "jaxmarl", "env": "MPE_simple_spread_v3", "steps": 4}
LEARNER = {"generations": 4, "population": 16, "episodes": 2, "test_every": 2, "test_episodes": 8}
# Between them, these scenarios call every sampling function that VMAS's own scenarios use in a
# reset, except `multinomial`.
SCENARIOS = "balance", "navigation", "transport", "sampling", "simple_crypto", "joint_passage_size"
NOISE_FUNCTIONS = {
    "rand": lambda zeros: torch.rand(len(zeros), device=zeros.device),
    "rand_on_cpu": lambda zeros: torch.rand(len(zeros)).to(zeros.device),
    "randint": lambda zeros: torch.randint_like(zeros, 100),
}


class ConvolutionalGRU(torch.nn.Module):
    """Both of these layers use cuDNN on a GPU."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.convolution = torch.nn.Conv1d(inputs, 64, 1)
        self.gru = torch.nn.GRU(64, outputs)

    def forward(self, observations, memory):
        features = self.convolution(observations[..., None])[..., 0]
        outputs, memory = self.gru(features[None] / 8, memory)
        return outputs[0], memory


def make_noisy_table(noise_name, exact=True):
    from vmas.scenarios.dispersion import Scenario

    class NoisyScenario(Scenario):
        def reward(self, agent):
            return NOISE_FUNCTIONS[noise_name](torch.zeros_like(agent.state.pos[:, 0]))

    return BALANCE | {"scenario": NoisyScenario, "exact": exact}


def assert_devices_agree(config, device_keys=("domain.device",), tolerance=1e-4):
    """Compare the actions, G and D of random teams on both devices, and return the GPU's setup."""
    results = []
    for device in "cpu", DEVICE:
        setup = build_setup(config | {"fitness": {"type": "D"}}, dict.fromkeys(device_keys, device))
        rollout = run_rollout(setup, make_random_genomes(setup, 4))
        results.append((rollout.actions, rollout.G, setup.fitness.credit(rollout)))
    for expected, actual in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=tolerance * max(1, abs(expected).max()))
    return setup


@pytest.mark.parametrize(
    "sample",
    [
        lambda x: x.uniform_(-1, 1),
        lambda x: x[:, 1].normal_(),
        lambda x: torch.nn.init.uniform_(x),
        lambda x: torch.randn_like(x.T),
        lambda x: torch.rand(x.shape, out=x, device=x.device),
        lambda x: torch.multinomial(x, 1),
        lambda x: torch.distributions.Normal(x, 1).sample((2,)),
        lambda x: torch.distributions.Beta(x, x).sample(),
    ],
)
def test_cpu_sampling_mode_gives_the_cpus_numbers(sample):
    expected_input, actual_input = torch.ones(20, 3), torch.ones(20, 3, device=DEVICE)
    with GlobalRngState(0).activate_rng_state():
        expected = sample(expected_input)

    with GlobalRngState(0).activate_rng_state(), CpuSamplingMode():
        actual = sample(actual_input)

    assert actual.device == actual_input.device
    assert_array_equal(actual.cpu(), expected)
    assert_array_equal(actual_input.cpu(), expected_input)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_vmas_episodes_equal_the_cpus(scenario):
    setup = assert_devices_agree({"domain": BALANCE | {"scenario": scenario}}, tolerance=1e-3)
    assert setup.domain.is_batched


def test_a_scenario_with_a_tensor_cache_runs_on_both_devices_in_one_process():
    assert_devices_agree({"domain": BALANCE | {"scenario": "football", "steps": 2}}, tolerance=1e-3)


@pytest.mark.parametrize(
    ("noise_name", "exact", "is_batched"),
    [
        ("rand", True, True),
        ("rand_on_cpu", True, True),
        ("randint", True, False),
        ("randint", False, True),
    ],
)
def test_vmas_noise_equals_the_cpus(noise_name, exact, is_batched):
    setup = assert_devices_agree({"domain": make_noisy_table(noise_name, exact)})
    assert setup.domain.is_batched == is_batched


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_vmas_leaves_the_callers_cuda_generator_unchanged(device):
    torch.cuda.manual_seed(123)
    expected_state = torch.cuda.get_rng_state()

    run_rollout(build_setup({"domain": make_noisy_table("rand") | {"device": device}}))

    assert torch.equal(torch.cuda.get_rng_state(), expected_state)


def test_global_rng_state_isolates_the_cuda_generator():
    expected_state = torch.cuda.get_rng_state()
    samples = []
    for seed in 7, 7, 8:
        with GlobalRngState(seed).activate_rng_state():
            samples.append(torch.rand(1, device=DEVICE).item())

    assert samples[0] == samples[1] != samples[2]
    assert torch.equal(torch.cuda.get_rng_state(), expected_state)


@pytest.mark.parametrize(
    "policy",
    [POLICIES["gru"], POLICIES["LSTMNetwork"], {"type": "torch", "module": ConvolutionalGRU}],
    ids=["gru", "lstm", "cudnn"],
)
@pytest.mark.parametrize("device_keys", [["policy.device"], ["policy.device", "domain.device"]])
def test_torch_policies_act_as_on_the_cpu(policy, device_keys):
    assert_devices_agree({"domain": BALANCE | {"steps": 2}, "policy": policy}, device_keys)


@pytest.fixture
def jax_gpu():
    """Skip the test unless JAX has its CUDA plug-in."""
    from domains.external.jaxmarl_domain import jax

    if jax.default_backend() != "gpu":
        pytest.skip("needs jax[cuda]")


@pytest.mark.usefixtures("jax_gpu")
@pytest.mark.parametrize("is_builtin", [True, False])
def test_jaxmarl_episodes_equal_the_cpus(is_builtin):
    domain = JAX_SPREAD if is_builtin else make_line_table("jaxmarl", LineOptions(is_discrete=True))
    policy = {"type": "mlp", "hidden": [64]}
    assert_devices_agree({"domain": domain, "policy": policy}, tolerance=1e-5)


@pytest.mark.usefixtures("jax_gpu")
def test_jax_reserves_only_the_gpu_memory_that_it_needs():
    script = (
        f"import coevo; coevo.start({{'domain': {JAX_SPREAD | {'device': DEVICE}}}}).step();"
        "import jax; print(jax.devices()[0].memory_stats()['pool_bytes'])"
    )
    env = {name: value for name, value in os.environ.items() if "XLA_PYTHON" not in name}
    output = subprocess.check_output([sys.executable, "-c", script], env=env)
    assert 0 < int(output) < 2**30


@pytest.mark.parametrize("domain", [BALANCE, JAX_SPREAD], ids=["vmas", "jaxmarl"])
def test_a_gpu_run_is_reproducible_and_evaluates_without_a_gpu(domain, request, monkeypatch):
    if domain is JAX_SPREAD:
        request.getfixturevalue("jax_gpu")
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")  # each worker must compile for itself
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    config = {
        "trials": 2,
        "domain": domain | {"device": DEVICE},
        "learner": LEARNER,
        "fitness": {"type": "D"},
    }
    Path("study.toml").write_text(tomli_w.dumps(config))
    for options in (
        ["--out=serial", "--jobs=1"],
        ["--out=resumed", "--jobs=2", "--set=learner.generations=2"],
        ["--out=resumed", "--jobs=2"],
    ):
        process = run_cli_subprocess("run", "study.toml", *options)
        assert process.returncode == 0, process.stderr
    assert read_csv_files("resumed") == read_csv_files("serial")

    process = run_cli_subprocess("evaluate", "resumed", env={"CUDA_VISIBLE_DEVICES": ""})
    assert process.returncode == 0, process.stderr
    assert "evaluated on the CPU" in process.stderr
