"""Turning Ctrl-C, SIGTERM and SIGHUP into exceptions, and deferring them briefly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPT_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


def _can_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Within the block, a signal that would terminate the process raises SystemExit."""

    def raise_system_exit(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    fatal_signals = [
        number
        for number in INTERRUPT_SIGNALS
        if _can_handle_signals() and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in fatal_signals:
        signal.signal(number, raise_system_exit)
    try:
        yield
    finally:
        for number in fatal_signals:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay any interrupt that arrives within the block until the block ends."""
    pending_signals: list[int] = []
    previous_handlers = {
        number: signal.signal(number, lambda number, _: pending_signals.append(number))
        for number in INTERRUPT_SIGNALS
        if _can_handle_signals() and callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])
