from pathlib import Path

import pytest

import coevo
from coevo.core import memory
from tests.support import QUICK_OVERRIDES

LIMITS_BY_CGROUP = {
    "0::/job/step": {"job/memory.max": 2**29, "job/step/memory.max": "max"},
    "3:cpu:/other\n4:memory:/job": {"memory/job/memory.limit_in_bytes": 2**29},
}


@pytest.fixture(params=LIMITS_BY_CGROUP, ids=["cgroup 2", "cgroup 1"])
def half_gigabyte_limit(request, monkeypatch):
    Path("cgroup").write_text(request.param)
    for name, limit in LIMITS_BY_CGROUP[request.param].items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", Path("cgroup"))
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path("groups"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"fitness.samples": 1024, "learner.episodes": 64},
        {"learner.tournament_size": 10_000, "learner.population": 500},
        {"learner.population": 20_000},
    ],
)
def test_a_trial_beyond_the_cgroup_memory_limit_is_rejected(half_gigabyte_limit, overrides):
    assert coevo.build("pairs", only="causal")
    with pytest.raises(coevo.InputError, match=r"limit is 0\.5 GB"):
        coevo.build("pairs", overrides, only="causal")


def test_a_champion_analysis_beyond_the_memory_limit_is_rejected(half_gigabyte_limit):
    settings = QUICK_OVERRIDES | {"domain.copies": 40, "learner.generations": 1, "trials": 1}
    champion = coevo.train("pairs", settings, only="G", jobs=1).champion()
    for run_analysis in (
        lambda: champion.influence(10_000),
        lambda: champion.influence(samples=1024),
        lambda: champion.freeze("drone", 10_000),
        lambda: champion.replay(10**6),
    ):
        with pytest.raises(coevo.InputError, match="needs about"):
            run_analysis()
