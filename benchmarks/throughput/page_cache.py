"""Keeps a table's files out of the page cache, without privileges or machine-wide settings."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

EVICTION_INTERVAL_S = 0.05


@contextmanager
def evict_table_files(directory: Path) -> Iterator[None]:
    """In this context, drop the clean pages of every SST file under `directory` each `EVICTION_INTERVAL_S`."""
    stopping = threading.Event()

    def evict_until_stopped() -> None:
        while not stopping.wait(EVICTION_INTERVAL_S):
            for path in directory.rglob("*.sst"):
                with suppress(FileNotFoundError), path.open("rb") as file:  # a compaction may have deleted it
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    thread = threading.Thread(target=evict_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
