"""A progress bar on a terminal or in a notebook, and log lines anywhere else."""

import html
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import numpy as np
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from coevo.experiments.plan import Job
from coevo.experiments.trial_status import StatusTable
from coevo.rollouts import simulation_counts
from coevo.storage.run_directory import RunDirectory

LOG_INTERVAL_SECONDS = 10.0
BAR_INTERVAL_SECONDS = 0.5
_BAR_WIDTH = 16

# Shows the completed fraction of a run, and a line that describes it.
Display = Callable[[float, str], None]


class ProgressFormatter:
    """Describes the progress of `jobs` since it was created, from their `status`."""

    def __init__(self, directory: RunDirectory, jobs: list[Job], status: StatusTable) -> None:
        self.manifest = directory.manifest
        self.jobs = jobs
        self.rows = status.rows
        self.lengths = np.array([job.record.length for job in jobs])
        self.initial_steps = sum(job.completed_steps for job in jobs)
        self.total_steps = int(self.lengths.sum()) - self.initial_steps
        self.unit = "episode" if jobs[0].record.has_budget else jobs[0].record.measure.unit
        self.started_at = time.monotonic()

    def format_progress(self) -> tuple[float, str]:
        """Return the completed fraction of the jobs' steps, and a line that describes it."""
        rows = np.array(self.rows)  # a copy, since workers write to the table at any time
        steps = float(rows["steps"].sum()) - self.initial_steps
        fraction = steps / self.total_steps
        # Round down, so that unfinished work never reads as complete.
        count = f"{int(10 * steps) / 10:,.1f}" if steps < 100 and steps % 1 else f"{int(steps):,}"
        parts = [f"{int(100 * fraction):3}%  {count} of {self.total_steps:,} {self.unit}s"]
        if steps:
            remaining_seconds = (time.monotonic() - self.started_at) * (1 / fraction - 1)
            parts.append(f"ETA {timedelta(seconds=round(remaining_seconds))}")
        if (is_tested := ~np.isnan(rows["G"])).any():
            # Follow the first running trial, so that successive lines show one learning curve.
            running_indices = np.flatnonzero(is_tested & (rows["steps"] < self.lengths))
            index = running_indices[0] if len(running_indices) else np.flatnonzero(is_tested)[-1]
            parts.append(self._format_score(self.jobs[index], rows["G"][index]))
        return fraction, ", ".join(parts)

    def _format_score(self, job: Job, G: float) -> str:
        score = f"{job.record.measure.label} {G:.4g}"
        if len(self.jobs) == 1:
            return score
        return f"{score} in trial {job.trial_index} of {self.manifest.format_label(job.record)}"


@contextmanager
def report_progress(
    directory: RunDirectory, jobs: list[Job], status: StatusTable
) -> Iterator[None]:
    """Show the progress of `jobs` during the block, and then the number of episodes simulated."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    heading = f"Running into {directory.path}"
    formatter = ProgressFormatter(directory, jobs, status)
    with ExitStack() as stack:
        if console.is_jupyter:
            display = _open_notebook_bar(heading)
        else:
            console.print(heading, soft_wrap=True)
            display = _make_log_display(console)
            if console.is_terminal:
                display = stack.enter_context(_open_terminal_bar(console))
        is_log = not (console.is_jupyter or console.is_terminal)
        with _refresh_periodically(lambda: display(*formatter.format_progress()), is_log):
            yield
        display(*formatter.format_progress())
    if episode_counts := simulation_counts.convert_to_episodes(simulation_counts.collect_counts()):
        total = sum(episode_counts.values())
        parts = (f"{count:,} for {purpose}" for purpose, count in episode_counts.items() if count)
        console.print(f"Simulated {total:,} episodes: {', '.join(parts)}", soft_wrap=True)


@contextmanager
def _refresh_periodically(refresh: Callable[[], None], is_log: bool) -> Iterator[None]:
    """Call `refresh` from another thread during the block, since a task may block this one."""
    is_stopped = threading.Event()
    started_at = time.monotonic()

    def call_until_stopped() -> None:
        timeout = LOG_INTERVAL_SECONDS if is_log else BAR_INTERVAL_SECONDS
        while not is_stopped.wait(timeout):
            refresh()
            if is_log:  # a longer interval keeps the log of a long run short
                timeout = max(timeout, (time.monotonic() - started_at) / 50)

    thread = threading.Thread(target=call_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_stopped.set()
        thread.join()


def _make_log_display(console: Console) -> Display:
    return lambda _, line: console.print(line, soft_wrap=True)


@contextmanager
def _open_terminal_bar(console: Console) -> Iterator[Display]:
    with Live(console=console, auto_refresh=False) as live:

        def update_bar(fraction: float, line: str) -> None:
            row = Table.grid(padding=(0, 1))
            row.add_row(ProgressBar(total=1, completed=fraction, width=_BAR_WIDTH), line)
            live.update(row, refresh=True)

        yield update_bar


def _open_notebook_bar(heading: str) -> Display:
    """Display an HTML progress bar, and return a function that updates it.

    rich's own bar needs ipywidgets, and warns without it.
    """
    from IPython.display import HTML, DisplayHandle

    def render_bar(fraction: float, line: str) -> HTML:
        bar = f'<progress value="{fraction:.3f}"></progress>'
        return HTML(f"{html.escape(heading)} {bar} {html.escape(line)}")

    handle = DisplayHandle()
    handle.display(render_bar(0, ""))
    return lambda fraction, line: handle.update(render_bar(fraction, line))
