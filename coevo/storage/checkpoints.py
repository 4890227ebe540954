"""Storing one trial: an .npz checkpoint with its state and records, and a CSV of its curve."""

import csv
import io
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np

from coevo.core.files import open_atomic, write_text_atomic
from coevo.core.records import METRIC_ESCAPE, METRIC_PREFIX, Arrays, Checkpoint, select_by_prefix
from coevo.storage import migrations
from domains.core.errors import InputError

STATE_PREFIX = "state/"
REGRESSION_PREFIX = "probe/"  # of the regression outputs


class CorruptCheckpointError(Exception):
    """Raised for a checkpoint that cannot be read. The argument is its path."""


def save_checkpoint(path: Path, checkpoint: Checkpoint, agent_names: list[str]) -> None:
    """Write a checkpoint atomically, and its curve as CSV with columns for `agent_names`."""
    if checkpoint.steps:  # the CSV goes first: a trial counts as stored once its .npz is
        text = _format_curve_csv(checkpoint.records, agent_names)
        write_text_atomic(path.with_suffix(".csv"), text)
    arrays = {STATE_PREFIX + name: array for name, array in checkpoint.state.items()}
    for name, array in checkpoint.regression_outputs.items():
        arrays[REGRESSION_PREFIX + name] = array
    arrays |= {"progress": np.array([checkpoint.steps]), **checkpoint.records}
    with open_atomic(path, durable=True) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_checkpoint(path: Path, *prefixes: str) -> Checkpoint | None:
    """Read a checkpoint. Return None if it is missing, or raise CorruptCheckpointError.

    Only arrays whose names start with one of `prefixes` are read. By default all are, which checks
    every byte.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            steps = int(archive["progress"][0])
            names = [name for name in archive if name.startswith(prefixes or "")]
            arrays = {name: archive[name] for name in names if name != "progress"}
    except FileNotFoundError:
        return None
    except PermissionError, MemoryError:
        raise
    except Exception as error:  # the zip and .npy parsers raise many types for corrupt data
        raise CorruptCheckpointError(path) from error
    records = {
        name: array
        for name, array in arrays.items()
        if not name.startswith((STATE_PREFIX, REGRESSION_PREFIX))
    }
    state = migrations.migrate_trial_state(select_by_prefix(arrays, STATE_PREFIX))
    return Checkpoint(steps, records, state, select_by_prefix(arrays, REGRESSION_PREFIX))


def load_required_checkpoint(path: Path, *prefixes: str) -> Checkpoint:
    """Call `load_checkpoint`, but raise InputError if the file is missing or corrupt."""
    with suppress(CorruptCheckpointError):
        if checkpoint := load_checkpoint(path, *prefixes):
            return checkpoint
    raise InputError(f"{path} is corrupt or missing; run the study again to recompute it")


def try_load_checkpoint(path: Path, consequence: str, *prefixes: str) -> Checkpoint | None:
    """Call `load_checkpoint`, but if the file is corrupt, log `consequence` and return None."""
    try:
        return load_checkpoint(path, *prefixes)
    except CorruptCheckpointError:
        logging.getLogger("coevo").warning("%s is corrupt; %s", path, consequence)
        return None


def _format_curve_csv(records: Arrays, agent_names: list[str]) -> str:
    """Return a trial's CSV, with a row per logged step.

    G and the metrics are blank at a step without a test.
    """
    agent_logs = [name for name in records if name.startswith("log.") and records[name].ndim == 2]
    team_logs = [name for name in ("log.training_G", "log.best_training_G") if name in records]
    logs = agent_logs + team_logs
    header = [f"{log.removeprefix('log.')}:{agent}" for log in agent_logs for agent in agent_names]
    header += [log.removeprefix("log.") for log in team_logs]
    metrics = select_by_prefix(records, f"curve.{METRIC_PREFIX}")
    metric_header = [METRIC_ESCAPE + name for name in metrics]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(["step", "G", *header, *metric_header])
    steps, G = (records.get(name, np.empty(0)).tolist() for name in ("curve.step", "curve.G"))
    G_by_step = dict(zip(steps, G, strict=True))
    index_by_step = dict(zip(steps, range(len(steps)), strict=True)) if metrics else {}

    def format_metrics(step: int) -> str:
        if step not in index_by_step:
            return "," * len(metrics)
        cells = (f",{values[index_by_step[step]]:.6g}" for values in metrics.values())
        return "".join(cells).replace("nan", "")

    if not logs:
        buffer.writelines(
            f"{step},{value}{format_metrics(step)}\n" for step, value in G_by_step.items()
        )
        return buffer.getvalue()
    if 0 in G_by_step:  # the untrained team is tested before anything is logged
        buffer.write(f"0,{G_by_step[0]}{',' * len(header)}{format_metrics(0)}\n")
    line_format = "%d,%s" + ",%.6g" * len(header) + "%s\n"
    rows = np.column_stack([records[log] for log in logs])
    for step, row in zip(records["log.step"].tolist(), rows, strict=True):
        line = line_format % (step, G_by_step.get(step, ""), *row.tolist(), format_metrics(step))
        buffer.write(line.replace("nan", ""))
    return buffer.getvalue()
