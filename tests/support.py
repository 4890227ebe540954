"""Helpers with which tests build setups, run rollouts, train trials and run commands."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from coevo.commands.main import commands
from coevo.config.study import resolve_study
from coevo.learners.setup import make_rng
from coevo.rollouts.runner import BatchLayout, roll_out

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
TABLE_FILENAMES = ("trials.csv", "summary.csv", "curves.csv", "comparisons.csv")
QUICK_OVERRIDES = {"learner.generations": 20, "learner.population": 16, "trials": 2}
# For a test that needs distinct results, but no learning.
MINIMAL_OVERRIDES = QUICK_OVERRIDES | {"learner.generations": 2}
PAPER_OVERRIDES = {"policy.scaling": "none", "learner.champion": "fittest"}


def build_setup(config, overrides=None, only=None):
    return resolve_study(config, overrides, only=only).conditions[0].setup


def make_random_genomes(setup, teams, seed=0):
    gene_count = max(map(setup.policy.genome_size, setup.domain.roster))
    shape = len(setup.domain.roster), teams, gene_count
    return make_rng(seed, 1).uniform(-1, 1, shape).astype(np.float32)


def run_rollout(setup, genomes=None, episodes=2, seed=0, **options):
    genomes = make_random_genomes(setup, 16, seed) if genomes is None else genomes
    layout = BatchLayout(genomes.shape[1], episodes, setup.domain.batch_multiple)
    spawns = setup.domain.spawn(make_rng(seed), episodes)
    return roll_out(setup.domain, setup.policy, genomes, spawns, layout, **options)


def run_trial(setup, number=0):
    trial = setup.learner.start(setup, number)
    while not trial.is_finished:
        trial.step()
    return trial


def make_set_options(overrides):
    return [word for key, value in overrides.items() for word in ("--set", f"{key}={value}")]


def run_cli(*arguments):
    """Run a coevo command in this process and return its output. Errors raise exceptions."""
    result = CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_quick_study(*arguments, **overrides):
    return run_cli("run", *arguments, *make_set_options(QUICK_OVERRIDES | overrides))


def build_command_line(*arguments):
    return [sys.executable, "-m", "coevo", *map(str, arguments)]


def run_cli_subprocess(*arguments, env=None, **options):
    """Run a coevo command in a new process, as a user does, and return the completed process."""
    environment = os.environ | (env or {})
    return subprocess.run(
        build_command_line(*arguments), capture_output=True, text=True, env=environment, **options
    )


def read_csv_files(directory):
    files = {str(p.relative_to(directory)): p.read_bytes() for p in Path(directory).rglob("*.csv")}
    assert set(TABLE_FILENAMES) < set(files)
    return files


def compute_reference_G(rollout, presence):
    """Return G [batch] from `team_reward`, for `presence` [state or 1, agent] or
    [state, agent, batch]."""
    presence = np.asarray(presence, int)
    full_presence = rollout.trajectory.make_counterfactuals(1).compute_presence(0)
    full_presence[:] = presence if presence.ndim == 3 else presence[..., None]
    return rollout.domain.team_reward(rollout.trajectory, full_presence)
