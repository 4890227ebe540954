"""Kernels for the built-in policies. Each vector lane runs a different team's weights."""
