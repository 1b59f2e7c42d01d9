"""Atomic, durable writes that survive a crash or power loss."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from model.storage.locations import Location


def fsync_path(path: Location) -> None:
    """Block until the content of the file, or the entries of the directory, at `path` are on disk."""
    if not isinstance(path, Path):  # an object is durable once its upload returns
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def create_file(path: Location) -> Iterator[IO[bytes]]:
    """A file that is durable at `path` when the block ends. Only an object appears atomically."""
    with path.open("wb") if isinstance(path, Path) else tempfile.TemporaryFile() as file:
        yield file
        if not isinstance(path, Path):
            file.seek(0)
            path.upload(file)
    fsync_path(path)


@contextmanager
def open_replacement(path: Path, writer_suffix: str = "") -> Iterator[IO[bytes]]:
    """A file that atomically replaces `path` unless the block raises. Concurrent writers need distinct suffixes."""
    temporary_path = path.with_name(f".{path.name}.unfinished{writer_suffix}")
    try:
        with create_file(temporary_path) as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    fsync_path(path.parent)


def replace_file(path: Location, content: bytes) -> None:
    """Atomically replace the content of `path`. Concurrent writers of one path need an external lock."""
    with open_replacement(path) if isinstance(path, Path) else create_file(path) as file:
        file.write(content)
