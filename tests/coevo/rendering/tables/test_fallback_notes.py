import pytest

import coevo
from tests.support import run_cli


class Sliders(coevo.Domain):
    """Two agents move towards 0. Each observes its own position, or both with `is_shared`."""

    steps: int = 3
    is_shared: bool = True

    @property
    def roster(self):
        return [coevo.Agent(f"agent_{index}", "agent", 2, 1) for index in range(2)]

    def spawn(self, rng, episodes):
        return rng.uniform(-1, 1, (2, 1, episodes))

    def observe(self, state):
        return state[[[0, 1], [1, 0]] if self.is_shared else [[0, 0], [1, 1]], 0]

    def step(self, state, actions):
        return state + 0.2 * actions

    def team_reward(self, trajectory, presence):
        return -abs(trajectory.states[-1]).sum(axis=(0, 1))


def train_sliders(generation_count, output_directory="run", **domain_settings):
    config = {
        "trials": 1,
        "domain": {"type": f"{__name__}:Sliders", **domain_settings},
        "policy": {"hidden": []},
        "learner": {"generations": generation_count, "episodes": 2, "test_every": 1},
        "conditions": {name: {"fitness": {"type": name}} for name in ("G", "D_MODEL")},
    }
    return coevo.train(config, out=output_directory, jobs=1, quiet=True)


def get_notes(text):
    return [line for line in text.splitlines() if "fell back" in line]


def test_every_table_has_a_note_on_a_fallback_to_G():
    output = str(train_sliders(3))
    for text in output, str(coevo.load("run")), run_cli("table", "run"), str(coevo.compare("run")):
        (note,) = get_notes(text)
        assert note.startswith("D_MODEL in ")
        assert note.endswith("fell back to G in all of its training episodes.")


def test_the_note_covers_the_whole_of_a_resumed_trial():
    train_sliders(3, is_shared=False)
    train_sliders(5, is_shared=False)
    # The model is first used in generation 3.
    assert "fell back to G in 40% of its" in str(coevo.load("run"))


@pytest.mark.parametrize(("generation_count", "note_count"), [(2, 1), (25, 0)])
def test_only_a_fallback_above_the_minimum_fraction_gets_a_note(generation_count, note_count):
    assert len(get_notes(str(train_sliders(generation_count, is_shared=False)))) == note_count
