"""A worker's local copy of the models that it serves from an object store."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry, encode_pointer
from model.storage.atomic import replace_file
from model.storage.clients import StoreError
from model.storage.directories import (
    download_directory,
    remove_directory,
    remove_tree,
    remove_unfinished_directories,
    stage_directory,
)
from model.storage.store_url import StoreUrl

POINTER_TIMEOUT_S = 5.0
_SOURCE_FILE = "source.txt"


class ModelCache:
    """A local models directory, whose pointer is the last one that the worker served."""

    def __init__(self, source: StoreUrl, directory: Path) -> None:
        self._registry = Registry(directory)
        self._source, self._directory = source, directory
        self._pointer_read: asyncio.Future[ModelPointer] | None = None
        source_file, source_text = directory / _SOURCE_FILE, str(source).encode()
        if not source_file.exists() or source_file.read_bytes() != source_text:
            remove_tree(directory)
            directory.mkdir(parents=True)
            replace_file(source_file, source_text)

    async def fetch_pointer(self) -> ModelPointer:
        """The store's pointer. A read that times out continues, and the next call waits for it again."""
        read = self._pointer_read = self._pointer_read or _run_in_daemon_thread(Registry(self._source).read_pointer)
        await asyncio.wait([read], timeout=POINTER_TIMEOUT_S)
        if not read.done():
            raise StoreError(f"cannot read {self._source / POINTER_FILE}: no response in {POINTER_TIMEOUT_S:g} s")
        self._pointer_read = None
        return read.result()

    async def download_bundle(self, version: str, niceness: int = 0) -> None:
        """Replaces any cached copy. The caller verifies the bundle by loading it, and discards it if that fails."""
        await _run_in_daemon_thread(lambda: self._download_bundle(version, niceness))

    def discard_bundle(self, version: str) -> None:
        if version in self._registry.list_versions():
            remove_directory(self._directory / version)

    def save_pointer(self, pointer: ModelPointer) -> None:
        """Also deletes every bundle but the live one, the challenger and the rollback target."""
        replace_file(self._directory / POINTER_FILE, encode_pointer(pointer))
        self._registry.prune_versions(keep_count=0)

    def _download_bundle(self, version: str, niceness: int) -> None:
        os.nice(niceness)
        source_directory = Registry(self._source).get_bundle_directory(version)
        assert isinstance(source_directory, StoreUrl)
        remove_unfinished_directories(self._directory)
        self.discard_bundle(version)
        with stage_directory(self._directory / version) as staging_directory:
            download_directory(source_directory, staging_directory)


def _run_in_daemon_thread[T](function: Callable[[], T]) -> asyncio.Future[T]:
    """An executor's thread would delay the process's exit until the store's client stops retrying."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name="model-store", daemon=True).start()
    return asyncio.wrap_future(future)
