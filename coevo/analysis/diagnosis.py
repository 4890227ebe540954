"""The diagnosis of a fitness: its alignment, silence and sensitivity, for each kind."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from coevo.analysis import swaps
from coevo.analysis.champion import Champion, group_by_condition
from coevo.config.study import Condition, Study
from coevo.config.text import format_toml_value
from coevo.experiments.stored_condition import StoredCondition
from coevo.learners.assignment import SubpopulationAssignment
from coevo.learners.protocol import Trial
from coevo.learners.setup import Setup, make_rng
from coevo.provenance.regression_check import describe_differences
from coevo.rendering.plots.canvas import Canvas, FigureOptions
from coevo.rendering.plots.series import LineStyles
from coevo.rendering.report import Report
from coevo.rendering.tables.text_table import TextTable, format_number
from coevo.results.condition_results import ConditionResult
from coevo.results.dataframes import build_dataframe, build_key_columns
from coevo.rollouts.runner import sample_spawns
from domains.core.errors import InputError
from fitness.protocol import CreditComponent

METRICS = {
    "alignment": swaps.compute_alignment,
    "silence": swaps.compute_silence,
    "sensitivity": swaps.compute_sensitivity,
}
MAX_PLOTTED_CONDITIONS = 48  # the figure omits any further conditions
MIN_FITTING_ITERATIONS = 8  # for which a fitness's model is fitted before the diagnosis
_FITTING_EPISODES = 4  # per team and iteration
_STREAM_KEY = 2**31  # larger than any trial's index, so that no trial shares the random stream

# A condition's result and setup, and a function per trial that loads the trial's subpopulations.
DiagnosisInput = tuple[ConditionResult, Setup, Sequence[Callable[[], swaps.PopulationSnapshot]]]


@dataclass(repr=False)
class Diagnosis(Report):
    """How each condition's fitness responds to swapping members. docs/diagnosis.md explains it."""

    deltas_by_condition: list[tuple[ConditionResult, dict[str, swaps.SwapDeltas]]]
    swept_keys: list[str]
    phase: str  # "before training" or "after training"

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame of `alignment`, `silence` and `sensitivity`, by `condition` and `kind`.

        `swaps` counts the swaps that changed G. Alignment or silence is NaN if no swap counts for
        it.
        """
        rows = [
            build_key_columns(result, self.swept_keys)
            | {"kind": kind}
            | {name: compute_metric(deltas) for name, compute_metric in METRICS.items()}
            | {"swaps": int(np.count_nonzero(deltas.G))}
            for result, deltas_by_kind in self.deltas_by_condition
            for kind, deltas in deltas_by_kind.items()
        ]
        return build_dataframe(rows)

    def plot(self, **figure_options: Unpack[FigureOptions]) -> Figure:
        """Return a figure with a panel for each measure, and a bar per condition and kind.

        `figure_options` takes the keys of `FigureOptions`.
        """
        plotted = self.deltas_by_condition[:MAX_PLOTTED_CONDITIONS]
        results = [result for result, _ in plotted]
        condition_deltas = [deltas_by_kind for _, deltas_by_kind in plotted]
        kinds = list(dict.fromkeys(kind for deltas in condition_deltas for kind in deltas))
        with Canvas(**figure_options) as canvas:
            line_styles = LineStyles(results, canvas)
            row_height = sum(len(deltas) + 0.6 for deltas in condition_deltas) / len(plotted)
            titles = [line_styles.format_title(result) for result in results]
            all_axes, titles = canvas.create_categorical_panels(3, titles, row_height)
            for axes, metric in zip(all_axes, METRICS, strict=True):
                tick_positions = _draw_bars(axes, canvas, metric, condition_deltas, kinds)
            all_axes[0].set_yticks(tick_positions, titles)
            legend = [
                (Patch(color=canvas.get_colour(kind, index)), canvas.get_label(kind))
                for index, kind in enumerate(kinds)
            ]
            is_truncated = len(plotted) < len(self.deltas_by_condition)
            heading = f"the first {MAX_PLOTTED_CONDITIONS}" if is_truncated else ""
            return canvas.finalise_figure(legend, heading)

    def _build_figures(self, **figure_options: Unpack[FigureOptions]) -> dict[str, Figure]:
        return {"diagnosis": self.plot(**figure_options)}

    def _build_dataframes(self) -> dict[str, pd.DataFrame]:
        return {"diagnosis": self.table}

    def _build_text_tables(self) -> list[TextTable]:
        columns = {
            "condition": [
                result.label for result, kinds in self.deltas_by_condition for _ in kinds
            ],
            "kind": self.table["kind"],
            **{
                name: [format_number(value, ".3f") for value in self.table[name]]
                for name in METRICS
            },
            "swaps": map(str, self.table["swaps"]),
        }
        return [TextTable.from_columns(f"Diagnosis {self.phase}", columns, 2)]


def _draw_bars(
    axes: Any,
    canvas: Canvas,
    metric: str,
    condition_deltas: list[dict[str, swaps.SwapDeltas]],
    kinds: list[str],
) -> list[float]:
    """Draw the bars of one metric, and return the y of the centre of each condition's bars."""
    condition_values = [
        {kind: METRICS[metric](deltas) for kind, deltas in deltas_by_kind.items()}
        for deltas_by_kind in condition_deltas
    ]
    all_values = [value for values in condition_values for value in values.values()]
    max_length = max([*filter(np.isfinite, all_values), 1])
    x_limit = (1.6 if canvas.is_small else 1.25) * max_length  # with a margin for the labels
    centres = []
    y = 0.0
    for value_by_kind in condition_values:
        centres.append(y + (len(value_by_kind) - 1) / 2)
        for kind, value in value_by_kind.items():
            colour = canvas.get_colour(kind, kinds.index(kind))
            if np.isinf(value):
                _draw_infinite_bar(axes, y, x_limit, colour)
            else:
                bar = axes.barh(y, np.nan_to_num(value), 0.9, color=colour)
                axes.bar_label(bar, [_format_bar_label(value)], padding=1.5, size="small")
            y += 1
        y += 0.6
    axes.set(xlim=(0, x_limit), ylim=(y - 0.8, -0.8), xlabel=metric)
    axes.set_xticks([0, 1] if max_length == 1 else [0, np.floor(max_length)])
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    return centres


def _draw_infinite_bar(axes: Any, y: float, x_limit: float, colour: Any) -> None:
    """Draw a broken arrow across the whole panel, which is longer than any finite bar."""
    style = {"width": 0.9, "color": colour, "linewidth": 0, "length_includes_head": True}
    axes.barh(y, 0.36 * x_limit, 0.9, color=colour)
    axes.text(0.48 * x_limit, y, "∞", ha="center", va="center_baseline")
    axes.arrow(
        0.6 * x_limit, y, 0.4 * x_limit, 0, head_width=0.9, head_length=0.1 * x_limit, **style
    )


def _format_bar_label(value: float) -> str:
    if np.isnan(value):
        return "–"
    return f"{value:.0f}" if value >= 100 else f"{value:.2f}"[:4]


def _load_population_snapshot(champion: Champion) -> swaps.PopulationSnapshot:
    """Return the subpopulations that a champion's trial ended with."""
    generation_count = int(champion.trial_curve.steps[-1])
    memory = champion.memory
    fitted_components = _get_learning_components(champion.stored_condition.training_setup)
    if _get_learning_components(champion.setup) - fitted_components:
        memory = {}  # the overrides add a component that has not been fitted
    snapshot = swaps.PopulationSnapshot(
        champion.setup, champion.members(), generation_count + 1, memory
    )
    return _fit_memory(snapshot, MIN_FITTING_ITERATIONS - (generation_count if memory else 0))


def _get_learning_components(setup: Setup) -> set[str]:
    """Return the labels of the fitness's components that override `learn`."""
    components = setup.fitness.credit_components
    return {
        component.label
        for component in components
        if component.list_overrides(CreditComponent, "learn")
    }


def _fit_memory(
    snapshot: swaps.PopulationSnapshot, iteration_count: int
) -> swaps.PopulationSnapshot:
    """Return `snapshot` with its fitness fitted on `iteration_count` batches of random teams.

    An unfitted model gives a default, such as G for D_MODEL, which does not describe the fitness.
    """
    setup = snapshot.setup
    if iteration_count <= 0 or not _get_learning_components(setup):
        return snapshot
    trial = setup.learner.start(setup, _STREAM_KEY)
    trial.memory = snapshot.memory
    trial.steps = 1
    rng = make_rng(0, _STREAM_KEY)
    assignment = SubpopulationAssignment(setup, setup.learner.list_subpopulations(setup))
    agent_count, population_size, _ = snapshot.members.shape
    agent_indices = np.arange(agent_count)[:, None]
    for _ in range(iteration_count):
        member_indices = np.array([rng.permutation(population_size) for _ in assignment.groups])
        teams = snapshot.members[agent_indices, member_indices[assignment.subpopulation_indices]]
        trial.score(teams, sample_spawns(setup.domain, rng, _FITTING_EPISODES))
        if not trial.memory:  # with these settings, the fitness has no model to fit
            break
    return snapshot._replace(memory=trial.memory)


def _check_fitness_unchanged(condition: StoredCondition) -> None:
    """Raise InputError if the stored fitness would be diagnosed with code that has changed."""
    changes = [name for name in condition.code_changes if name == "fitness" or " fitness/" in name]
    if changes and "fitness.type" not in condition.overrides:
        raise InputError(
            f"the code has changed since {condition.run_directory.path} was run, and "
            f"{condition.result.record.display_name} now gives {describe_differences(changes)}; "
            "set `allow_changed_code` to diagnose it anyway"
        )


def iter_stored_inputs(champions: list[Champion]) -> Iterable[DiagnosisInput]:
    """Yield each condition of a run, with the subpopulations that its trials ended with."""
    for group in group_by_condition(champions):
        condition = group[0].stored_condition
        setup = condition.overridden_setup
        _check_fitness_unchanged(condition)
        loaders = [partial(_load_population_snapshot, champion) for champion in group]
        yield condition.overridden_result, setup, loaders


def _get_initial_population_key(condition: Condition) -> object:
    """Return a key that is equal for conditions whose trials begin with the same members."""
    # With a warm start, the row that a trial inherits from may depend on its fitness too.
    record = condition.record
    if record.has_warm_start:
        return record.id
    return format_toml_value(record.settings | {"fitness": None})


def iter_initial_inputs(
    study: Study, start_trial: Callable[[Condition, int], Trial]
) -> Iterable[DiagnosisInput]:
    """Yield each condition of a config, with its initial subpopulations."""
    members_by_trial: dict[int, np.ndarray] = {}

    def create_snapshot(condition: Condition, trial_index: int) -> swaps.PopulationSnapshot:
        if trial_index not in members_by_trial:
            members_by_trial[trial_index] = start_trial(condition, trial_index).members()
        snapshot = swaps.PopulationSnapshot(condition.setup, members_by_trial[trial_index], 1, {})
        return _fit_memory(snapshot, MIN_FITTING_ITERATIONS)

    # Conditions that differ only in their fitness begin with the same members.
    for _, conditions in groupby(study.conditions, _get_initial_population_key):
        members_by_trial.clear()
        for condition in conditions:
            trial_indices = range(condition.record.trial_count)
            loaders = [partial(create_snapshot, condition, index) for index in trial_indices]
            result = ConditionResult.from_record(study.condition_index, condition.record, [])
            yield result, condition.setup, loaders


def _sample_swap_deltas(
    loaders: Sequence[Callable[[], swaps.PopulationSnapshot]], batch_count: int, seed: int
) -> dict[str, swaps.SwapDeltas]:
    """Return by kind the deltas of `batch_count` batches, assigned to the trials round-robin."""
    batches_by_kind = defaultdict(list)
    for trial_index, load_snapshot in enumerate(loaders[:batch_count]):
        snapshot = load_snapshot()
        for batch_index in range(trial_index, batch_count, len(loaders)):
            rng = make_rng(seed, _STREAM_KEY, batch_index)
            for kind, deltas in swaps.compute_swap_deltas(snapshot, rng).items():
                batches_by_kind[kind].append(deltas)
    return {
        kind: swaps.SwapDeltas(*np.hstack(batches)) for kind, batches in batches_by_kind.items()
    }


def diagnose_conditions(
    inputs: Iterable[DiagnosisInput],
    swept_keys: list[str],
    phase: str,
    samples: int,
    seed: int | None,
) -> Diagnosis:
    """Diagnose each condition that has subpopulations, on about `samples` teams.

    The teams come from the condition's trials in turn. Every condition gets the same random draws.
    """
    if not (isinstance(samples, int) and 1 <= samples <= 10**6):
        raise InputError(f"`samples` must be an integer from 1 to 1,000,000, but got {samples!r}")
    batch_count = -(-samples // swaps.TEAM_COUNT)
    deltas_by_condition = []
    for result, setup, loaders in inputs:
        if not (hasattr(setup.learner, "population") and setup.learner.list_subpopulations(setup)):
            continue
        if setup.learner.population < 2:
            raise InputError(
                f"{result.label}: learner.population must be at least 2 to swap members, "
                f"but is {setup.learner.population}"
            )
        setup.learner.check(setup)
        deltas_by_kind = _sample_swap_deltas(loaders, batch_count, seed or 0)
        deltas_by_condition.append((result, deltas_by_kind))
        if _get_learning_components(setup) and all(
            np.allclose([deltas.f, deltas.f_by_teammates], [deltas.G, deltas.G_by_teammates])
            for deltas in deltas_by_kind.values()
        ):
            message = "the fitness of %s equals G in every swap, even with its model fitted"
            logging.getLogger("coevo").warning(message, result.label)
    if not deltas_by_condition:
        raise InputError(
            'a diagnosis swaps members of subpopulations, so it needs learner.type = "ccea"'
        )
    return Diagnosis(deltas_by_condition, swept_keys, phase)
