"""The top-level functions, such as `coevo.train`. The commands are thin wrappers around them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import coevo
from domains.core.errors import InputError

if TYPE_CHECKING:
    from coevo.analysis.diagnosis import Diagnosis
    from coevo.config.documents import ConfigSource
    from coevo.config.study import Condition
    from coevo.learners.protocol import Trial
    from coevo.learners.setup import Setup
    from coevo.reports.comparison import Comparison
    from coevo.reports.results import Results
    from coevo.storage.run_directory import RunDirectory


def train(
    config: ConfigSource = "poi-capture",
    overrides: Mapping[str, Any] | None = None,
    *,
    sweep: Mapping[str, Any] | None = None,
    only: Sequence[str] | None = None,
    worlds: Sequence[str | Path] | None = None,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    shard: str = "1/1",
    checkpoint_every: float = 30.0,
    allow_changed_code: bool = False,
    quiet: bool = False,
    trust_code: bool = False,
) -> Results:
    """Run a study, or resume one whose run directory already holds some of its trials.

    Args:
        config: A preset's name, the path of a TOML file, or a dict of settings.
        overrides: Maps dotted keys, such as "learner.generations", to new values.
        sweep: Maps dotted keys to lists of values to run. Several keys make a grid.
        only: The names of the conditions to run; by default all that are not `optional`.
        worlds: Presets, files, or names of the config's own worlds. Every condition runs in each.
        out: The run directory; by default a directory under runs/.
        jobs: The number of local worker processes; by default every usable core.
        scheduler: The address of a Dask cluster to run on, such as "tcp://HOST:PORT".
        shard: "I/N" runs only the I-th of N shards of the trials. `merge` joins the shards.
        checkpoint_every: The seconds between a trial's checkpoints.
        allow_changed_code: Whether to resume a run although its code has changed since.
        quiet: Whether to hide the progress display.
        trust_code: Whether you trust the code named by the run directories that the run resumes or
            starts from.

    Returns:
        The `Results` of the run directory.

    Raises:
        InputError: The config or an argument cannot be used.
        TrialsFailed: Some trials raised an exception. The other trials run to the end first, and
            the error holds their results.
    """
    from coevo.experiments.plan import Shard
    from coevo.experiments.study_runner import RunOptions, prepare_study, run_study

    options = RunOptions(
        out,
        jobs,
        scheduler,
        Shard.parse(shard),
        checkpoint_every,
        allow_changed_code,
        quiet,
        trust_code,
    )
    study, options = prepare_study(config, overrides, sweep, only, worlds, options)
    results, failures = run_study(study, options, _write_results)
    if failures:
        raise coevo.TrialsFailed(results, failures)
    return results


def _write_results(run_directory: RunDirectory) -> Results:
    """Write the tables and plots of a locked run directory, and return its results.

    This wrapper delays importing pandas until training has ended, so that a run starts sooner.
    """
    return coevo.Results.load_and_write_outputs(run_directory)


def load(
    folder: str | Path,
    *others: str | Path,
    allow_changed_code: bool = False,
    trust_code: bool = False,
    metric: str | None = None,
    target: float | str | None = None,
    tasks: Mapping[str, str] | None = None,
) -> Results:
    """Open a run, finished or not, or several runs to compare.

    Args:
        folder: A run directory, a file in marl-eval's format, or a directory of such files.
        *others: More sources of the same types.
        allow_changed_code: Whether champions may be evaluated although the world's code has changed
            since the run. By default that raises InputError.
        trust_code: Whether you trust the code that these directories currently name. The trust is
            stored. Without it, champions run only code that one of your own runs stored.
        metric: A recorded metric, which the tables and figures then use in place of G. Any other
            name selects the key of marl-eval's files that is taken as G.
        target: The G that `episodes_to_target` counts up to, or text such as "80%" for a fraction
            of the upper bound.
        tasks: Maps a task of marl-eval's files, or "environment/task", to the name of a run's
            world. Any other task matches a world only if their names and their simulators agree.

    Returns:
        One `Results` with the rows of all the sources.

    Raises:
        InputError: A source cannot be read, no source has `metric`, or `tasks` names an unknown
            task or world.
    """
    from coevo.storage.run_directory import RunDirectory

    paths = list({Path(source).resolve(): Path(source) for source in (folder, *others)}.values())
    files = [path for path in paths if path.exists() and not (path / "run.json").exists()]
    directories = [RunDirectory.open_existing(path) for path in paths if path not in files]
    if trust_code:
        for directory in directories:
            directory.trust_code()
    results = coevo.Results.from_directories(*directories, allow_changed_code=allow_changed_code)
    if target is not None:
        results = replace(results, target=target, matches_stored_run=False)
    return results.beside(*files, metric=metric, tasks=tasks)


def compare(
    *sources: str | Path,
    baseline: str | None = None,
    metric: str | None = None,
    target: float | str | None = None,
    tasks: Mapping[str, str] | None = None,
) -> Comparison:
    """Compare methods over all the worlds of some runs.

    To compare only some methods or worlds, use `load(...).select(...).compare()`.

    Args:
        *sources: Run directories, files in marl-eval's format, or directories of such files.
        baseline: The method that the others are tested against; by default the first.
        metric: As for `load`.
        target: As for `load`.
        tasks: As for `load`.

    Returns:
        A `Comparison`.

    Raises:
        InputError: A source cannot be read, no trial has finished, or `baseline` is unknown.
    """
    if not sources:
        raise InputError("compare needs a run directory, or a file in marl-eval's format")
    return load(*sources, metric=metric, target=target, tasks=tasks).compare(baseline)


def merge(folders: Sequence[str | Path], out: str | Path) -> Results:
    """Join the shards of a study, or other compatible runs, into one run.

    Args:
        folders: The run directories to merge. They are only read. Of each trial, the copy with the
            most progress is kept.
        out: The directory of the merged run.

    Returns:
        The `Results` of the merged run.

    Raises:
        InputError: The runs use one name for different settings, or were run with different code.
    """
    from coevo.storage.merging import merge_runs
    from coevo.storage.run_directory import RunDirectory

    sources = [RunDirectory.open_existing(path) for path in folders]
    target = RunDirectory(out)
    with target.lock_directory():
        merge_runs(target, sources)
        return _write_results(target)


def build(
    config: ConfigSource = "poi-capture",
    overrides: Mapping[str, Any] | None = None,
    *,
    only: str | None = None,
    world: str | Path | None = None,
) -> Setup:
    """Build the components of one condition, without training anything.

    Args:
        config: A preset's name, the path of a TOML file, or a dict of settings.
        overrides: Maps dotted keys to new values.
        only: The name of the condition.
        world: A preset, a file, or the name of one of the config's own worlds.

    Returns:
        A `Setup` with the condition's `domain`, `policy`, `fitness` and `learner`.

    Raises:
        InputError: The config cannot be used, or the arguments leave more than one condition.
    """
    return _resolve_single_condition(config, overrides, only, world).setup


def _resolve_single_condition(
    config: ConfigSource,
    overrides: Mapping[str, Any] | None,
    only: str | None,
    world: str | Path | None,
) -> Condition:
    from coevo.storage.stored_config import resolve_trusted_study

    study = resolve_trusted_study(config, overrides, only=only, worlds=[world] if world else None)
    if len(study.conditions) > 1:
        labels = ", ".join(
            study.condition_index.format_label(condition.record)
            for condition in study.conditions[:9]
        )
        parameters = "`world`, `only`" if study.conditions[0].record.world else "`only`"
        raise InputError(f"choose one condition with {parameters} and `overrides`, of {labels}")
    return study.conditions[0]


def start(
    config: ConfigSource = "poi-capture",
    overrides: Mapping[str, Any] | None = None,
    *,
    only: str | None = None,
    world: str | Path | None = None,
    trial: int = 0,
) -> Trial:
    """Return a `Trial` to step manually. It writes no files, and matches that trial of `train`.

    `config`, `overrides`, `only` and `world` select the condition as in `build`, and `trial` is the
    trial's index. The trial has run no episodes yet: to get the test at step 0, call its
    `test_untrained` before the first `step`. Raises InputError as `build` does.
    """
    return _start_trial(_resolve_single_condition(config, overrides, only, world), trial)


def _start_trial(condition: Condition, trial_index: int, trust_code: bool = False) -> Trial:
    trial: Trial = condition.setup.learner.start(condition.setup, trial_index)
    if condition.record.has_warm_start:
        from coevo.experiments.warm_start import load_warm_start_genomes

        trial.inherit_genomes(load_warm_start_genomes(condition, trial_index, trust_code))
    return trial


def diagnose(
    source: ConfigSource = "poi-capture",
    overrides: Mapping[str, Any] | None = None,
    *,
    sweep: Mapping[str, Any] | None = None,
    only: Sequence[str] | None = None,
    worlds: Sequence[str | Path] | None = None,
    samples: int = 256,
    test_seed: int | None = None,
    allow_changed_code: bool = False,
    trust_code: bool = False,
) -> Diagnosis:
    """Measure the alignment, silence and sensitivity of each condition's fitness, for each kind.

    Args:
        source: A config, to measure on the initial subpopulations, or a run directory, to measure
            on its trials' final subpopulations.
        overrides: Maps dotted keys to new values.
        sweep: As for `train`. It needs a config.
        only: The names of the conditions to measure.
        worlds: As for `train`. It needs a config.
        samples: The approximate number of teams to sample for each condition.
        test_seed: The seed from which the teams and spawns are sampled.
        allow_changed_code: Whether to measure a run although its world's code has changed since.
        trust_code: Whether you trust the code named by that run directory, or by one that the
            config starts from.

    Returns:
        A `Diagnosis`.

    Raises:
        InputError: No condition has subpopulations, a population has only one member, or an
            argument cannot be used.
    """
    from coevo.analysis import diagnosis
    from coevo.config.text import is_directory_source
    from coevo.storage.stored_config import resolve_trusted_study

    if isinstance(source, str | Path) and is_directory_source(source):
        if sweep:
            raise InputError("`sweep` is for a config; a stored run cannot be swept again")
        if worlds:
            raise InputError("`worlds` is for a config; in a run, select a world with `where`")
        results = load(source, allow_changed_code=allow_changed_code, trust_code=trust_code)
        return results.select(only).diagnose(samples, test_seed, overrides)
    study = resolve_trusted_study(
        source, overrides, sweep, only, worlds=worlds, trust_code=trust_code
    )
    inputs = diagnosis.iter_initial_inputs(study, partial(_start_trial, trust_code=trust_code))
    columns = study.condition_index.columns
    return diagnosis.diagnose_conditions(inputs, columns, "before training", samples, test_seed)


def parallel_env(
    config: ConfigSource = "poi-capture", overrides: Mapping[str, Any] | None = None
) -> Any:
    """Return a config's world as a PettingZoo ParallelEnv. A step's reward is the increase in G.

    `config` and `overrides` are as for `build`. Raises InputError if they describe several worlds.
    """
    from coevo.plugins.loader import import_dependency
    from coevo.storage.stored_config import resolve_trusted_study

    first, *others = resolve_trusted_study(config, overrides, check=False).conditions
    if any(other.record.settings["domain"] != first.record.settings["domain"] for other in others):
        raise InputError("this config has several worlds; choose one with `overrides`")
    import_dependency("pettingzoo")  # its extra also installs gymnasium, which is imported first
    return import_dependency("domains.external.pettingzoo_export").DomainEnv(first.setup.domain)
