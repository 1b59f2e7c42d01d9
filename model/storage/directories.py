"""Directories that appear and disappear atomically.

A local directory is renamed from or to `.unfinished-<name>`. An object store cannot rename a prefix, so there an empty
object of that name marks `<name>` as incomplete. Writers of one parent directory need an external lock.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from model.storage.atomic import fsync_path
from model.storage.locations import Location
from model.storage.store_url import StoreUrl

_UNFINISHED_PREFIX = ".unfinished-"


@contextmanager
def stage_directory(directory: Location) -> Iterator[Path]:
    """Yields a local path at which to create a directory of files. It becomes `directory` unless the block raises."""
    if isinstance(directory, Path):
        yield (staging_directory := _get_marker(directory))
        for path in (*staging_directory.rglob("*"), staging_directory):
            fsync_path(path)
        staging_directory.rename(directory)
        fsync_path(directory.parent)
        return
    with tempfile.TemporaryDirectory(prefix="tripcast-") as temporary_directory:
        yield (staging_directory := Path(temporary_directory, directory.name))
        upload_directory(staging_directory, directory)


def upload_directory(source: Path, directory: StoreUrl) -> None:
    """Replace the content of `directory` with the files in `source`. It is marked incomplete meanwhile."""
    _get_marker(directory).upload(b"")
    directory.remove_tree()
    for path in source.iterdir():
        with path.open("rb") as file:
            (directory / path.name).upload(file)
    _get_marker(directory).unlink()


def remove_directory(directory: Location) -> None:
    if isinstance(directory, Path):
        directory.rename(_get_marker(directory))
    else:
        _get_marker(directory).upload(b"")
    _remove_unfinished(directory)


def remove_unfinished_directories(parent: Location) -> None:
    """Remove what a crashed `stage_directory` or `remove_directory` left in `parent`."""
    for marker in parent.glob(f"{_UNFINISHED_PREFIX}*"):
        _remove_unfinished(parent / marker.name.removeprefix(_UNFINISHED_PREFIX))


def is_complete_directory(directory: Location) -> bool:
    return directory.is_dir() and not is_unfinished(directory)


def is_unfinished(location: Location) -> bool:
    return isinstance(location, StoreUrl) and _get_marker(location).is_file()


def remove_tree(directory: Location) -> None:
    """Not atomic. `directory` need not exist."""
    if isinstance(directory, Path):
        shutil.rmtree(directory, ignore_errors=True)
    else:
        directory.remove_tree()


def download_directory(source: StoreUrl, directory: Path) -> None:
    """Copy the objects directly under `source` into the new `directory`."""
    directory.mkdir()
    for url in source.with_listing_cache().iterdir():
        if url.is_file():
            with (directory / url.name).open("wb") as file:
                url.download(file)


def _remove_unfinished(directory: Location) -> None:
    if isinstance(directory, Path):
        shutil.rmtree(_get_marker(directory))
    else:
        directory.remove_tree()
        _get_marker(directory).unlink()


def _get_marker(directory: Location) -> Any:
    """Of the same type as `directory`."""
    return directory.parent / f"{_UNFINISHED_PREFIX}{directory.name}"
