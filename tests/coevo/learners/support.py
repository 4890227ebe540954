"""Helpers that the tests of learners and optimisers share."""

from typing import NamedTuple

import numpy as np

import coevo
from coevo.learners.evaluation import Scores
from tests.support import (
    PAPER_OVERRIDES,
    QUICK_OVERRIDES,
)


class ScoreCall(NamedTuple):
    """The arguments and the result of one call of `Trial.score`."""

    teams: np.ndarray
    spawns: np.ndarray
    groups: np.ndarray | None
    scores: Scores


def record_score_calls(trial):
    """Wrap `trial.score`, and return a list to which each later call appends a `ScoreCall`."""
    calls = []
    score = trial.score

    def score_and_record(teams, spawns, groups):
        calls.append(ScoreCall(teams, spawns, groups, score(teams, spawns, groups)))
        return calls[-1].scores

    trial.score = score_and_record
    return calls


def start_ga_trial(preset="poi-capture", condition="G", **learner):
    learner = {"optimiser": "ga", "elites": 2} | learner
    overrides = {f"learner.{key}": value for key, value in learner.items()}
    return coevo.start(preset, QUICK_OVERRIDES | PAPER_OVERRIDES | overrides, only=condition)


def step_and_record(trial):
    """Run a generation of one round. Return its result, teams [agent, team, gene] and scores."""
    calls = record_score_calls(trial)
    generation = trial.step()
    (call,) = calls
    return generation, call.teams, call.scores
