"""Reading and writing marl-eval's JSON format, which BenchMARL and Mava use.

A file nests environment, task, algorithm, run and test. Each test has a `step_count`, which is the
number of world steps trained so far, and for each metric a list with a value per test episode.
Keys are case-insensitive, and their order has no meaning.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coevo.core.records import METRIC_ESCAPE
from coevo.core.text import read_text
from domains.core.errors import InputError, suggest_choice
from domains.core.metrics import is_valid_metric_name

EXPORT_ENVIRONMENT = "coevo"
MAX_STEP_COUNT = 2**53  # above this, a float64 cannot represent every integer
_DEFAULT_METRICS = "return", "mean_episode_return"
_RESERVED_KEYS = "step_count", *_DEFAULT_METRICS
# A longer test of the best policy, which is not part of the curve.
_ABSOLUTE_METRICS_KEY = "absolute_metrics"


class TrialRecord(NamedTuple):
    """One trial in marl-eval's format."""

    environment: str
    task: str
    algorithm: str
    run: str
    step_counts: np.ndarray  # int [test], increasing
    G: np.ndarray  # [test]
    files: tuple[Path, ...] = ()  # every file that contains the trial
    metrics: Mapping[str, np.ndarray] = {}  # [test] by name, with NaN where a test has no value

    @property
    def key(self) -> tuple[str, ...]:
        """The normalised environment, task, algorithm and run, which identify the trial."""
        return tuple(map(normalise_name, self[:4]))

    @property
    def is_export(self) -> bool:
        """Whether the trial has the environment and the `return` of a run that coevo exported."""
        return self.key[0] == EXPORT_ENVIRONMENT and not np.isnan(self.G).any()

    def contains_tests(self, other: TrialRecord) -> bool:
        """Return whether every test of `other` is also a test of this trial, with the same G."""
        shared_G = self.G[np.isin(self.step_counts, other.step_counts)]
        return len(shared_G) == len(other.G) and np.allclose(
            shared_G, other.G, rtol=1e-9, atol=0, equal_nan=True
        )


def normalise_name(name: str) -> str:
    """Return a name without letter case, and with commas replaced as `format_trials` does."""
    return name.casefold().replace(",", ";")


def read_trials(source: Path, metric: str | None, requires_G: bool = True) -> list[TrialRecord]:
    """Read the trials in a file, or in all the marl-eval files at any depth of a directory.

    A test's G is the mean of `metric`, which by default is `return` or `mean_episode_return`.
    Without `requires_G`, it is NaN in a test that lacks that key. The means of a test's other
    numeric keys are its metrics.
    """
    files = [source]
    if source.is_dir():
        files = sorted(
            path for path in source.rglob("*") if path.suffix.lower() == ".json" and path.is_file()
        )
    trials = [
        _parse_trial(file, names, tests, metric, requires_G)
        for file in files
        for names, tests in _iter_runs(_read_json(file))
    ]
    if not trials:
        problem = "is not a run directory, and has no file" if source.is_dir() else "is not"
        raise InputError(
            f"{source} {problem} in marl-eval's format, which nests environment, task, algorithm, "
            "run and tests that each have a step_count"
        )
    return trials


def merge_duplicates(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """Return the longest copy of each trial, sorted by key. Raise InputError if copies disagree."""
    # An empty object in other JSON, such as a config, looks like a run without tests.
    tested_tasks = {trial.key[:2] for trial in trials if len(trial.G)}
    if not tested_tasks:
        raise InputError(f"{trials[0].files[0]} has no test with a step_count")
    copies_by_key = defaultdict(list)
    for trial in sorted(trials, key=_get_copy_priority):
        if trial.key[:2] in tested_tasks:
            copies_by_key[trial.key].append(trial)
    merged = []
    for _, copies in sorted(copies_by_key.items()):
        longest = copies[0]
        for copy in copies[1:]:
            if not longest.contains_tests(copy):
                raise InputError(
                    f"{longest.files[0]} and {copy.files[0]} have different results for {copy.run} "
                    f"of {copy.algorithm} in {copy.task}; in one file, rename the algorithm if "
                    "they are two methods, or the run if they are two trials"
                )
        files = tuple(file for copy in copies for file in copy.files)
        merged.append(longest._replace(files=files))
    return merged


def _get_copy_priority(trial: TrialRecord) -> tuple[Any, ...]:
    return -len(trial.G), -len(trial.metrics), trial[:4], trial.files


def _read_json(file: Path) -> Any:
    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):  # `json` would keep only the last value
            ((key, count),) = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"the key {key!r} occurs {count} times in one object")
        return table

    text = read_text(file)
    try:
        return json.loads(text, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON: {error}") from None


def _iter_runs(table: Any, names: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each run's (environment, task, algorithm, run) names, and its tests by name."""
    if not isinstance(table, dict):
        return
    if len(names) < 4:
        for name, child in table.items():
            yield from _iter_runs(child, (*names, name))
        return
    tests = {name: test for name, test in table.items() if name.casefold() != _ABSOLUTE_METRICS_KEY}
    keys = (key for test in tests.values() if isinstance(test, dict) for key in test)
    if not tests or "step_count" in map(str.casefold, keys):
        yield names, tests


def _parse_trial(
    file: Path, names: tuple[str, ...], tests: Any, metric: str | None, requires_G: bool
) -> TrialRecord:
    G_by_step = defaultdict(list)
    values_by_metric: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, test in tests.items():
        location = f"{file}, {'/'.join(names)}/{name}"
        step_count, G = _parse_test(test, metric, requires_G, location)
        G_by_step[step_count].append(G)
        for key in test:
            if key.casefold() not in (*_RESERVED_KEYS, (metric or "").casefold()):
                with suppress(InputError):  # other tools also store text, such as a timestamp
                    value = _parse_mean(test, key, location)
                    values_by_metric[_unescape_metric(key)][step_count].append(value)
    step_counts = sorted(G_by_step)

    def average_by_step(values: dict[int, list[float]]) -> np.ndarray:
        return np.array([_compute_mean(values.get(step, [np.nan])) for step in step_counts], float)

    metrics = {
        name: average_by_step(values)
        for name, values in values_by_metric.items()
        if is_valid_metric_name(name)
    }
    environment, task, algorithm, run = names
    arrays = np.array(step_counts, np.int64), average_by_step(G_by_step)
    return TrialRecord(environment, task, algorithm, run, *arrays, (file,), metrics)


def _parse_test(
    test: Any, metric: str | None, requires_G: bool, location: str
) -> tuple[int, float]:
    """Return a test's `step_count`, and the mean of the metric that is its G."""
    fields = {key.casefold(): test[key] for key in test} if isinstance(test, dict) else {}
    if "step_count" not in fields:
        raise InputError(f"{location} has no step_count")
    if len(fields) < len(test):
        raise InputError(f"{location} has keys that differ only in letter case: {', '.join(test)}")
    metric = metric or next(
        (name for name in _DEFAULT_METRICS if name in fields), _DEFAULT_METRICS[0]
    )
    has_G = metric.casefold() in fields
    if requires_G and not has_G:
        hint = suggest_choice(metric, sorted(fields.keys() - {"step_count"}))
        raise InputError(f"{location} has no metric {metric!r}; name one as `metric`; {hint}")
    step_count = _parse_mean(fields, "step_count", location)
    if not (0 <= step_count <= MAX_STEP_COUNT and step_count.is_integer()):
        raise InputError(
            f"{location}: step_count must be an integer from 0 to 2**53, and is {step_count:g}"
        )
    return int(step_count), _parse_mean(fields, metric.casefold(), location) if has_G else np.nan


def _escape_metric(name: str) -> str:
    """Return a metric's key in a file, which has a prefix if the format reserves its name."""
    is_reserved = name.casefold() in _RESERVED_KEYS or name.startswith(METRIC_ESCAPE)
    return METRIC_ESCAPE + name if is_reserved else name


def _unescape_metric(key: str) -> str:
    return key.removeprefix(METRIC_ESCAPE)


def _parse_mean(fields: dict[str, Any], key: str, location: str) -> float:
    values = fields[key] if isinstance(fields[key], list) else [fields[key]]
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(mean := _compute_mean(values)):
            return mean
    raise InputError(f"{location}: {key} must hold finite numbers, and is {repr(fields[key])[:60]}")


def _compute_mean(values: list[float]) -> float:
    """Return a mean that is independent of the order of `values`, and exact if all are equal."""
    minimum = min(values)
    return minimum + math.fsum(value - minimum for value in values) / len(values)


def _format_test(trial: TrialRecord, index: int) -> dict[str, list[float]]:
    """Return the `return` and the metrics of one test, without those that it lacks."""
    values = {"return": float(trial.G[index])}
    values |= {_escape_metric(name): float(column[index]) for name, column in trial.metrics.items()}
    return {key: [value] for key, value in values.items() if not math.isnan(value)}


def format_trials(trials: Sequence[TrialRecord]) -> str:
    """Return the JSON text of trials that each have at least one test.

    marl-eval requires equal test counts within an environment. A trial with fewer tests repeats
    some of them, with their own `step_count`, so `read_trials` returns the original trial.
    """
    test_counts: dict[str, int] = defaultdict(int)
    for trial in trials:
        test_counts[trial.key[0]] = max(test_counts[trial.key[0]], len(trial.G))
    document: dict[str, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for trial in trials:
        indices = np.linspace(0, len(trial.G) - 1, test_counts[trial.key[0]]).astype(int)
        run: dict[str, Any] = {
            f"step_{number}": {"step_count": int(trial.step_counts[index])}
            | _format_test(trial, index)
            for number, index in enumerate(indices.tolist(), 1)
        }
        run[_ABSOLUTE_METRICS_KEY] = _format_test(trial, -1)
        algorithm = trial.algorithm.replace(",", ";")  # marl-eval rejects a comma here
        document[trial.environment][trial.task][algorithm][trial.run] = run
    return json.dumps(document) + "\n"
