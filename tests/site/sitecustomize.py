"""Python runs this file at the start of every process that a test starts.

The tests start many short processes. Each would spend a quarter of its time looking for garbage
among its libraries' objects, while it imports them and again when it exits.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
