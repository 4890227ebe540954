"""Tools for writing and compiling kernels: the numba functions that do the heavy computation."""
