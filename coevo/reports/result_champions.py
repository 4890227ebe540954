"""The methods of `Results` that load and evaluate champions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from coevo.reports.champion_tables import build_evaluation_table, list_setting_columns
from coevo.reports.result_set import ResultSet
from domains.core.errors import InputError

if TYPE_CHECKING:  # these are slow to import, so each method imports only what it needs
    from coevo.analysis.champion import Champion
    from coevo.analysis.crossplay import Crossplay
    from coevo.analysis.diagnosis import Diagnosis

Overrides = Mapping[str, Any] | None


class ResultChampions(ResultSet):
    """Loads and evaluates the champions of a `ResultSet`."""

    def champions(
        self, overrides: Overrides = None, generation: int | None = None
    ) -> list[Champion]:
        """Return a list with the `Champion` of each trial.

        Args:
            overrides: Maps dotted keys to new values, which change the world that the teams are
                evaluated in.
            generation: Use the team that was archived at this generation, instead of the last team.

        Raises:
            InputError: No trial has a champion yet.
        """
        from coevo.analysis.champion import list_champions

        return list_champions(
            self.condition_results, overrides or {}, self.allow_changed_code, generation
        )

    def champion(
        self,
        only: Sequence[str] | None = None,
        where: Mapping[str, Any] | None = None,
        trial: int | None = None,
        overrides: Overrides = None,
        generation: int | None = None,
    ) -> Champion:
        """Return the `Champion` with the highest final G among the matching trials.

        `only`, `where` and `trial` select the trials, as in `select`, but a row that has the
        settings in `where` is preferred to a baseline. `overrides` and `generation` are as for
        `champions`. Raises InputError if no trial matches.
        """
        selection = self.select(only, where, trial)
        if matches := [row for row in selection.condition_results if not row.is_baseline]:
            selection = replace(selection, condition_results=matches)
        return max(selection.champions(overrides, generation), key=lambda champion: champion.final)

    def evaluate(
        self,
        test_seed: int | None = None,
        episodes: int | None = None,
        overrides: Overrides = None,
        generation: int | None = None,
    ) -> pd.DataFrame:
        """Evaluate each champion on held-out spawns.

        Args:
            test_seed: The seed of the spawns; by default the run's own.
            episodes: The number of episodes; by default as many as in the run's tests.
            overrides: Maps dotted keys to new values, which change the world that the teams are
                evaluated in.
            generation: Use the team that was archived at this generation, instead of the last team.

        Returns:
            A DataFrame with a row per champion: its `final` G in the run, its mean `G` in these
            episodes, each POI's capture rate as `captured:NAME`, and each metric's mean. Each
            override has a column. If the run swept that key, the new value is in `KEY_now`.

        Raises:
            InputError: An override changes the fitness, the policy, or the agents' observations or
                actions.
        """
        champions = self._list_champions_to_score(overrides, generation)
        columns = list_setting_columns(champions, self.swept_keys)
        return build_evaluation_table(champions, columns, test_seed, episodes)

    def crossplay(
        self,
        test_seed: int | None = None,
        episodes: int | None = None,
        overrides: Overrides = None,
        generation: int | None = None,
    ) -> Crossplay:
        """Evaluate teams that take one kind of agent from another trial, and return a `Crossplay`.

        `test_seed`, `episodes`, `overrides` and `generation` are as for `evaluate`. Raises
        InputError unless some condition has two trials, or if a team has only one learning agent.
        """
        from coevo.analysis.crossplay import evaluate_crossplay

        champions = self._list_champions_to_score(overrides, generation)
        columns = list_setting_columns(champions, self.swept_keys)
        return evaluate_crossplay(champions, columns, test_seed, episodes)

    def diagnose(
        self, samples: int = 256, test_seed: int | None = None, overrides: Overrides = None
    ) -> Diagnosis:
        """Return a `Diagnosis` of each fitness, on the trials' final subpopulations.

        `samples`, `test_seed` and `overrides` are as for `coevo.diagnose`.
        """
        from coevo.analysis.diagnosis import diagnose_conditions, iter_stored_inputs

        champions = self.champions(overrides)
        inputs = iter_stored_inputs(champions)
        columns = list_setting_columns(champions, self.swept_keys)
        return diagnose_conditions(inputs, columns, "after training", samples, test_seed)

    def _list_champions_to_score(
        self, overrides: Overrides, generation: int | None
    ) -> list[Champion]:
        """Return the champions. Raises InputError for a fitness override, which cannot affect G."""
        for key in overrides or {}:
            if key.startswith("fitness"):
                raise InputError(
                    f"`overrides` {key}: champions are scored by raw G, which no fitness changes"
                )
        return self.champions(overrides, generation)
