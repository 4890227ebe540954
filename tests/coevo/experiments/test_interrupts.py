import signal

import pytest

from coevo.experiments import interrupts


def test_an_interrupt_is_deferred_to_the_end_of_the_block():
    events = []
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)

    def run_block():
        with interrupts.defer_signals():
            signal.raise_signal(signal.SIGTERM)
            events.append("the end")

    with pytest.raises(KeyboardInterrupt):
        run_block()
    assert events == ["the end"]
    assert signal.signal(signal.SIGTERM, previous_handler) is signal.default_int_handler
