"""Support for numba kernels."""
