"""Decorators for the loops that run per event: compiled by numba on first use, then cached on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import xxhash
from llvmlite.binding import Linkage
from numba.core.codegen import CPUCodeLibrary
from numba.extending import register_jitable
from platformdirs import user_cache_path

# numba checks only a kernel's own file, so its cache would keep code with a stale callee or constant compiled in.
# Storage code has neither, so a change to it keeps the cache.
_source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
_source_digest = xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in _source_paths if path.parent.name != "storage" and path.stem != "registry")
)
_cache_directory = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("tripcast") / "kernels") / _source_digest
numba.config.CACHE_DIR = str(_cache_directory)  # type: ignore[attr-defined]

_OPTIONS: dict[str, Any] = {
    # Kernels allocate nothing, so reference counting, an atomic operation per array per call, can be disabled.
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
    # Reordering sums lets them vectorise. NaN and infinity keep their meaning, which the filters rely on.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
_optimize_module = CPUCodeLibrary._optimize_final_module


def _optimize_with_internal_callees(library: Any) -> None:
    """numba passes a tuple of arrays as hundreds of scalars. LLVM omits the unused ones only for an internal callee."""
    for function in library._final_module.functions:
        if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN5model"):
            function.linkage = Linkage.internal
    _optimize_module(library)


CPUCodeLibrary._optimize_final_module = _optimize_with_internal_callees  # type: ignore[method-assign]


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def jit_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. This omits the Python wrapper, which dominates compile time."""
    return register_jitable(**_OPTIONS)(function)


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_function`, but always inlined: for a function so short that passing its arrays would dominate."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def jit_view[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline a function that returns an array view, which a `jit_function` cannot, at numba's IR level."""
    return cast(Function, numba.njit(inline="always", cache=True)(function))
