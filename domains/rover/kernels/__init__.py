"""Kernels for the built-in motions, sensors, behaviours and G, tested against `reference.py`."""
