"""What a run prints while it trains, and the episode count that it prints at the end."""

import os
import pty
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

import coevo
from coevo.experiments import progress, trial_status
from examples.own_domain import Lookout
from tests.coevo.experiments.support import collect_episode_counts, make_logging_config

PROGRESS_PATTERN = r"\d+%  ([\d.]+) of \d+ generations, ETA [\d:]+, held-out G (-?[\d.]+)"


def compute_credit_after_display(rollout):
    """Return G, but block the generation's third round until the first two are displayed."""
    round_index = rollout.seed[4:]
    if round_index == (1,):  # long enough for the status to be written again
        time.sleep(trial_status.MIN_UPDATE_SECONDS / 2)
    elif round_index == (2,):
        deadline = time.monotonic() + 60
        while not Path("displayed").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
    return [rollout.G] * 2


@pytest.fixture
def frequent_display(monkeypatch):
    """Refresh often, and create the file `displayed` once a line shows a partial generation."""
    format_progress = progress.ProgressFormatter.format_progress

    def format_and_signal(self):
        fraction, line = format_progress(self)
        if 0 < fraction < 1 and "held-out G" in line:
            Path("displayed").touch()
        return fraction, line

    monkeypatch.setattr(progress.ProgressFormatter, "format_progress", format_and_signal)
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(progress, "BAR_INTERVAL_SECONDS", 0.02)


def assert_shows_partial_generation(output, results):
    """Assert that the first generation's progress came with the test score of step 0."""
    curves = results.points.groupby("trial")["G"]
    lines = [tuple(map(float, match)) for match in re.findall(PROGRESS_PATTERN, output)]
    scores = [G for generations, G in lines if 0 < generations < len(curves)]
    assert any(scores[0] == pytest.approx(G, rel=1e-3) for G in curves.first())
    assert lines[-1] == pytest.approx((len(curves), curves.last().iloc[-1]), rel=1e-3)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_log_shows_progress_within_a_generation(frequent_display, capsys, worker_count):
    config = make_logging_config(compute_credit_after_display, trials=worker_count)
    results = coevo.train(config, jobs=worker_count)
    assert_shows_partial_generation(capsys.readouterr().err, results)


def test_a_terminal_shows_progress_within_a_generation(frequent_display, monkeypatch):
    reader_descriptor, writer_descriptor = pty.openpty()
    chunks = []

    def read_output():
        with suppress(OSError), os.fdopen(reader_descriptor, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                chunks.append(chunk)

    thread = threading.Thread(target=read_output)
    thread.start()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    with os.fdopen(writer_descriptor, "w", encoding="utf-8") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        results = coevo.train(make_logging_config(compute_credit_after_display), jobs=1)
    thread.join()
    output = b"".join(chunks).decode()
    assert "━" in output
    assert_shows_partial_generation(output, results)


def test_a_quiet_run_prints_nothing(frequent_display, capfd):
    coevo.train(make_logging_config(episodes=1), jobs=1, quiet=True)
    assert capfd.readouterr() == ("", "")


def test_a_run_finishes_if_its_status_file_cannot_be_created(monkeypatch, capsys):
    monkeypatch.setattr(trial_status.tempfile, "tempdir", "missing")
    coevo.train(make_logging_config(episodes=1), jobs=1)
    assert "100%  1 of 1 generations" in capsys.readouterr().err


def test_the_printed_episode_count_is_what_the_simulator_ran(capsys):
    for generations in 1, 2:  # the second run also checks the stored trial
        coevo.train(make_logging_config("D", generations=generations, episodes=2), jobs=1)
        match = re.search(
            r"Simulated (\d+) episodes: 32 for training, (\d+) for tests, 64 for replays and "
            r"branches, \d+ for input scaling and checks\n",
            capsys.readouterr().err,
        )
        assert int(match[1]) == pytest.approx(collect_episode_counts().total(), abs=0.5)
        assert int(match[2]) == (32 if generations == 1 else 16)


def test_a_domain_without_an_external_simulator_prints_no_episode_count(capsys):
    coevo.train({"domain": Lookout, "trials": 1, "learner": {"generations": 1}}, jobs=1)
    assert "Simulated" not in capsys.readouterr().err
