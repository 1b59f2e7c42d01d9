"""Identifies the code that determines a training result."""

from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

_SOURCE_DIRECTORIES = [Path(__file__).parents[2] / package for package in ("model", "offline")]


@cache
def compute_source_digest() -> str:
    paths = (path for directory in _SOURCE_DIRECTORIES for path in sorted(directory.rglob("*.py")))
    return xxh3_64_hexdigest(b"".join(path.read_bytes() for path in paths))
