import torch

from domains.external.rng_state import GlobalRngState


def test_a_cuda_generator_that_appears_during_an_episode_is_seeded_and_isolated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "default_generators", ())
    rng_state = GlobalRngState(7)
    with rng_state.activate_rng_state():
        first_sample = torch.rand(1)
    initial_states = rng_state.states
    cuda_generator = torch.Generator()  # a CPU generator has the same interface
    callers_state = cuda_generator.get_state()
    monkeypatch.setattr(torch.cuda, "default_generators", (cuda_generator,))

    with rng_state.activate_rng_state():
        second_sample = torch.rand(1)
        cuda_samples = torch.rand(2, generator=cuda_generator)

    expected = torch.rand(2, generator=torch.Generator().manual_seed(7))
    assert torch.equal(torch.cat([first_sample, second_sample]), expected)
    assert torch.equal(cuda_samples, expected)
    assert torch.equal(cuda_generator.get_state(), callers_state)
    assert rng_state.has_advanced_since(initial_states)
