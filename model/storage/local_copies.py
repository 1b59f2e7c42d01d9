"""Local copies of objects, for libraries that read only paths."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from model.storage.directories import download_directory
from model.storage.locations import Location


@contextmanager
def open_local_file(file: Location) -> Iterator[Path]:
    """`file`, or a copy that is in no directory, so that even a killed process leaves no user data on disk."""
    if isinstance(file, Path):
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        file.download(copy)
        copy.seek(0)
        yield Path(f"/dev/fd/{copy.fileno()}")


@contextmanager
def open_local_directory(directory: Location) -> Iterator[Path]:
    """`directory`, or a temporary copy with the same name."""
    if isinstance(directory, Path):
        yield directory
        return
    with tempfile.TemporaryDirectory(prefix="tripcast-") as temporary_directory:
        download_directory(directory, copy := Path(temporary_directory, directory.name))
        yield copy
