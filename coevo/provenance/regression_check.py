"""Regression checks: whether the code still computes what it did when a trial was stored.

A digest of the source misses changes to a data file or an upgraded package. So one trial of each
condition stores regression outputs: the results of a small computation, which is repeated and
compared before stored trials are reused.

Each array's name begins with its phase, `start/` or `end/`. A phase has the arrays of
`Trial.compute_regression_outputs`, and these groups:

- `arithmetic/` is the platform fingerprint.
- `whole/` is a trace of full-length episodes, and `short/` is a trace of episodes that are too
  short for rounding errors to grow.
- `source/` has the release, the digests of its equations, and in a slow domain, the maximum episode
  count of each of the learner's samples.
- `step/` has the trial's arrays that depend on the learner's update rule and random stream.

A release may change the learner or refactor an equation, so `source/` and `step/` are compared only
within one release.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from coevo import __version__
from coevo.config.sections import SetupFactory
from coevo.config.text import iter_leaves
from coevo.core.records import Arrays, Checkpoint, select_by_prefix
from coevo.learners.setup import Setup
from coevo.policies.gru import GRU
from coevo.provenance import legacy_outputs, platform_fingerprint, traces
from coevo.provenance.equation_digests import compute_equation_digests, list_edited_equations
from coevo.rollouts.simulation_counts import count_as_checks

EDITED_PREFIX = "edited "  # marks a difference that names an equation instead of a result
# Present if the start outputs were computed by the process that ran the trial's first step.
WITH_FIRST_STEP_KEY = "with_first_step"
_RELEASE_KEY = "source/release"
_EQUATIONS_KEY = "source/equations"
_SAMPLE_SIZE_KEY = "source/sample_size"
_PHASE_PREFIXES = "start/", "end/"
_GROUP_PREFIXES = "arithmetic/", "whole/", "short/", "source/"
_SIMULATION_INDEPENDENT_ARRAYS = {"step/offspring", "step/rounds"}
_OUTLIER_FRACTION = 0.1  # the fraction of episodes that may diverge on another platform
_TRACE_TEAM_COUNT = 16
_SHORT_TRACE_STEPS = 4
# The episodes of each of the learner's samples in a slow domain. The traces check the domain and
# the fitness, so these only need to check the learner's use of them.
_SLOW_SAMPLE_SIZE = 4


@count_as_checks()
def compute_regression_outputs(
    setup: Setup,
    trial_index: int,
    state: Arrays | None,
    slow_sample_size: int | None = _SLOW_SAMPLE_SIZE,
    runs_learner: bool = True,
) -> Arrays:
    """Return the `end/` outputs of a trial's stored `state`, or the `start/` outputs if it is None.

    Start outputs always use trial 0, so that shards can be compared. `slow_sample_size` replaces
    that attribute of `setup`. Without `runs_learner`, the arrays of
    `Trial.compute_regression_outputs` are omitted.
    """
    setup = replace(setup, slow_sample_size=slow_sample_size)

    def create_trial() -> Any:
        trial = setup.learner.start(setup, trial_index if state else 0)
        if state:
            trial.load({name: array.copy() for name, array in state.items()})
        return trial

    outputs = dict(create_trial().compute_regression_outputs()) if runs_learner else {}
    groups = _record_traces(setup, create_trial() if state else None) if setup.policy else {}
    settings = iter_leaves(cast(SetupFactory, setup.recipe).settings)
    devices = {str(value) for key, value in settings if key[-1] == "device"}
    groups["arithmetic"] = platform_fingerprint.compute_fingerprints(sorted(devices))
    if setup.policy and any(isinstance(policy, GRU) for policy in setup.policy.iter_components()):
        outputs[legacy_outputs.GRU_KERNEL_KEY] = np.array(True)
    outputs[_RELEASE_KEY] = np.array(__version__)
    outputs[_EQUATIONS_KEY] = compute_equation_digests(setup)
    if setup.max_sample_episodes:
        outputs[_SAMPLE_SIZE_KEY] = np.array(setup.max_sample_episodes)
    for group, arrays in groups.items():
        outputs |= {f"{group}/{name}": array for name, array in arrays.items()}
    phase = "end" if state else "start"
    return {f"{phase}/{name}": np.asarray(array) for name, array in outputs.items()}


def _record_traces(setup: Setup, trained_trial: Any) -> dict[str, Arrays]:
    """Return traces of the members of `trained_trial`, or of random teams if it is None, by group.

    A new trial's members cannot be used. They are scaled to the observations of full-length
    episodes, so they differ between platforms.
    """
    domain = setup.domain
    factory = cast(SetupFactory, setup.recipe)
    has_small_batches = domain.batch_limit in range(_TRACE_TEAM_COUNT + 1)
    is_slow = len(domain.roster) * domain.steps >= 20_000 or has_small_batches
    episode_count = 1 if is_slow else 4
    groups: dict[str, Arrays] = {}
    # A plug-in may have no members, or require its configured episode length. That must not fail
    # its trial. Without a trace, the learner's arrays are compared on any platform.
    with suppress(Exception):
        if trained_trial:
            genomes = trained_trial.members()[:, :_TRACE_TEAM_COUNT]
            trained_trial.steps += 1
            context = trained_trial.get_rollout_context()
            return {"whole": traces.record_trace(setup, genomes, episode_count, **context)}
        shape = len(domain.roster), _TRACE_TEAM_COUNT, setup.genes
        genomes = np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)
        groups["whole"] = traces.record_trace(setup, genomes, episode_count, generation=1)
        if domain.steps > _SHORT_TRACE_STEPS:
            overrides = {"domain": factory.settings["domain"] | {"steps": _SHORT_TRACE_STEPS}}
            short_setup = SetupFactory.from_settings(factory.settings | overrides, factory.loader)()
            groups["short"] = traces.record_trace(short_setup, genomes, episode_count, generation=1)
    return groups


def select_start_outputs(outputs: Arrays) -> Arrays:
    """Return the arrays of the start phase, with their names unchanged."""
    return {name: array for name, array in outputs.items() if "start/" in name}


def is_current_release(outputs: Arrays) -> bool:
    """Return whether this release of coevo computed the start phase of `outputs`."""
    return str(outputs.get(f"start/{_RELEASE_KEY}")) == __version__


def list_differences(stored: Arrays, current: Arrays) -> list[str]:
    """Return the names of the results that differ between two sets of regression outputs.

    The label of an equation whose source differs is included, after `EDITED_PREFIX`.
    """
    differences: set[str] = set()
    for phase in _PHASE_PREFIXES:
        differences.update(
            _iter_phase_differences(
                select_by_prefix(stored, phase), select_by_prefix(current, phase)
            )
        )
    return sorted(differences)


def describe_differences(names: list[str]) -> str:
    """Return a result of `list_differences` as a noun phrase, such as "different G, fitness"."""
    results = [name for name in names if not name.startswith(EDITED_PREFIX)]
    edits = [name.removeprefix(EDITED_PREFIX) for name in names if name.startswith(EDITED_PREFIX)]
    phrase = f"different {', '.join(results)}" if results else "results"
    return f"{phrase} from an edit to {', '.join(edits)}" if edits else phrase


def _have_equal_fingerprints(stored: Arrays, current: Arrays) -> bool:
    if legacy_outputs.GRU_KERNEL_KEY in stored.keys() ^ current.keys():
        return False
    shared_names = stored.keys() & current.keys()
    names = {name for name in shared_names if name.startswith("arithmetic/")}
    names = names or shared_names & legacy_outputs.FINGERPRINT_NAMES
    return bool(names) and all(np.array_equal(stored[name], current[name]) for name in names)


def _get_sample_size(outputs: Arrays) -> int | None:
    """Return the `slow_sample_size` of one phase's `outputs`. Up to format 7 there was no limit."""
    return int(outputs.get(_SAMPLE_SIZE_KEY, 0)) or None


def _get_result_names(outputs: Arrays, is_same_release: bool) -> set[str]:
    """Return the names in one phase's `outputs` that the other side of a comparison must have."""
    skipped_groups = ("arithmetic/",) if is_same_release else ("arithmetic/", "source/", "step/")
    names = {name for name in outputs if not name.startswith(skipped_groups)}
    return names - {WITH_FIRST_STEP_KEY} - legacy_outputs.get_ignored_names(outputs)


def _format_result_name(name: str) -> str:
    group, _, result = name.rpartition("/")
    return "episodes" if group and result == "steps" else result


def _iter_phase_differences(stored: Arrays, current: Arrays) -> Iterator[str]:
    """Yield the differences between the outputs of one phase."""
    is_same_release = _RELEASE_KEY in stored and np.array_equal(
        stored[_RELEASE_KEY], current.get(_RELEASE_KEY, "")
    )
    stored_names = _get_result_names(stored, is_same_release)
    current_names = _get_result_names(current, is_same_release)
    shared_names = stored_names & current_names
    if is_same_release:
        yield from map(_format_result_name, stored_names ^ current_names)
    if _EQUATIONS_KEY in shared_names:
        for label in list_edited_equations(stored[_EQUATIONS_KEY], current[_EQUATIONS_KEY]):
            yield EDITED_PREFIX + label
    is_same_platform = _have_equal_fingerprints(stored, current)
    compared_names = {name for name in shared_names if not name.startswith(_GROUP_PREFIXES)}
    if _get_sample_size(stored) != _get_sample_size(current):
        compared_names.clear()  # the learners sampled different episodes, so only traces compare
    for group in "whole/", "short/":
        if not {f"{group}steps", f"{group}G", f"{group}fitness"} <= shared_names:
            continue
        yield from traces.compare_traces(
            select_by_prefix(stored, group), select_by_prefix(current, group)
        )
        if is_same_platform:
            compared_names |= {f"{group}G", f"{group}fitness"}
        else:  # rounding errors may have grown in the episodes that the learner simulated
            compared_names &= _SIMULATION_INDEPENDENT_ARRAYS
    outlier_fraction = None if is_same_platform else _OUTLIER_FRACTION
    for name in compared_names:
        if not traces.are_arrays_close(stored[name], current[name], outlier_fraction):
            yield _format_result_name(name)


@count_as_checks()
def detect_regressions(
    setup: Setup,
    trial_index: int,
    checkpoint: Checkpoint,
    replay: bool = False,
    checks_learner: bool = True,
) -> list[str]:
    """Return the names of the results that differ between the current code and a stored trial.

    With `replay`, and if the release and the platform fingerprint match, this also repeats the
    trial's entire first step in the simulator, and compares its records. Without `checks_learner`,
    the learner's arrays are skipped if the traces cover the domain, the policy and the fitness.
    """
    stored = checkpoint.regression_outputs
    if not stored:
        columns = _replay_first_step(setup, trial_index, checkpoint.records)
        return [name.partition(".")[2] for name, *rows in columns if _has_mean_changed(name, *rows)]

    has_traces = all(f"{phase}whole/G" in stored for phase in _PHASE_PREFIXES)
    runs_learner = checks_learner or not has_traces
    if not runs_learner:
        groups = tuple(phase + group for phase in _PHASE_PREFIXES for group in _GROUP_PREFIXES)
        stored = {name: array for name, array in stored.items() if name.startswith(groups)}

    def recompute_outputs() -> Arrays:
        outputs: Arrays = {}
        for phase, state in zip(_PHASE_PREFIXES, (None, checkpoint.state), strict=True):
            if stored_phase := select_by_prefix(stored, phase):
                sample_size = _get_sample_size(stored_phase)
                outputs |= compute_regression_outputs(
                    setup, trial_index, state, sample_size, runs_learner
                )
        return outputs

    current = recompute_outputs()
    differences = list_differences(stored, current)
    if any(not name.startswith(EDITED_PREFIX) for name in differences):
        # Results vary between calls in, for example, an environment that ignores its seed.
        nondeterministic_names = list_differences(current, recompute_outputs())
        differences = [name for name in differences if name not in nondeterministic_names]
        if "G" in nondeterministic_names and _has_mean_G_changed(stored, current):
            differences.append("G")
    elif replay and not differences and _can_replay_first_step(stored, current):
        columns = _replay_first_step(setup, trial_index, checkpoint.records)
        differences = [
            name
            for name, stored_rows, current_rows in columns
            if not traces.are_arrays_close(stored_rows, current_rows, None)
        ]
    # `list_differences` allows a release to add arrays. Removing one is always a difference.
    for phase in _PHASE_PREFIXES:
        names = _get_result_names(select_by_prefix(stored, phase), is_same_release=False)
        differences += [_format_result_name(name) for name in names if phase + name not in current]
    return sorted(set(differences))


def _has_mean_G_changed(stored: Arrays, current: Arrays) -> bool:
    """Return whether the mean of a nondeterministic G or |G| moved by over 6 standard errors."""
    differences = [
        difference
        for name in stored.keys() & current.keys()
        if name.endswith("/G") and stored[name].shape == current[name].shape
        for difference in (stored[name] - current[name], abs(stored[name]) - abs(current[name]))
    ]
    return any(
        abs(difference.mean()) > 6 * difference.std() / difference.size**0.5
        for difference in differences
        if difference.size >= 16
    )


def _can_replay_first_step(stored: Arrays, current: Arrays) -> bool:
    """Return whether the trial's first step ran under this release and platform fingerprint."""
    stored_start = select_by_prefix(stored, "start/")
    is_same_platform = _have_equal_fingerprints(stored_start, select_by_prefix(current, "start/"))
    return WITH_FIRST_STEP_KEY in stored_start and is_current_release(stored) and is_same_platform


def _replay_first_step(
    setup: Setup, trial_index: int, records: Arrays
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Repeat a trial's first step. Yield each column's name, stored rows and recomputed rows."""
    if getattr(setup.learner, "start_from", None):  # a warm start needs another run's genomes
        return
    trial = setup.learner.start(setup, trial_index)
    if legacy_outputs.has_untrained_test(records):
        trial.test_untrained()
    trial.step()
    replayed = trial.records
    for name in replayed.keys() & records.keys():
        # A trial's length decides which rows it records, so rows are matched by step.
        step_column = f"{name.partition('.')[0]}.step"
        _, stored_indices, replayed_indices = np.intersect1d(
            records[step_column], replayed[step_column], return_indices=True
        )
        stored_rows = records[name][stored_indices].astype(float)
        yield name, stored_rows, replayed[name][replayed_indices].astype(float)


def _has_mean_changed(name: str, stored: np.ndarray, current: np.ndarray) -> bool:
    """Compare a column's first row, for a trial without regression outputs. Means vary by CPU."""
    if "best" in name or "champion" in name or not stored.size or stored.shape != current.shape:
        return False
    return bool(abs(stored[0] - current[0]).mean() > 0.05 * abs(stored[0]).max())
