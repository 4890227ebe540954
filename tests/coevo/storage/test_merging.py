from pathlib import Path

import pytest

import coevo
from tests.support import read_csv_files, run_cli, run_quick_study


def count_checkpoints(directory):
    return len(list(Path(directory).rglob("*.npz")))


def test_merged_shards_equal_one_run():
    study = ["--sweep", "fitness.distance_threshold=2,5"]
    overrides = {"learner.generations": 2}
    run_quick_study(*study, "--out", "single", **overrides)
    for shard in range(3):
        run_quick_study(*study, "--shard", f"{shard}/3", **overrides)
    shards = sorted(Path("runs").iterdir())
    assert sum(map(count_checkpoints, shards)) == count_checkpoints("single")
    run_cli("merge", *shards, "--out", "merged")
    assert read_csv_files("merged") == read_csv_files("single")


def test_runs_with_different_settings_for_one_condition_are_not_merged():
    for seed in 0, 1:
        run_quick_study("--only", "G", "--out", seed, seed=seed)
    with pytest.raises(coevo.InputError, match="a different seed"):
        coevo.merge(["0", "1"], "merged")
