"""The archive's directory, in which parts and Kafka offsets are committed atomically.

New parts are written to a staging directory. The commit point is the replacement of the checkpoint file, which lists
them with the offsets that they reach. They are then moved to their final paths, by the next run if this one crashes.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any

import msgspec
import polars as pl

from model.errors import UserError
from model.storage.atomic import create_file, fsync_path
from model.storage.conditional import ConditionalFile
from model.storage.directories import remove_tree
from model.storage.locations import Location, list_matches
from model.storage.locks import hold_lock
from model.storage.parquet import scan_parquet_files
from streams.archive.rows import SCHEMAS

FORMAT = 2
_PART_GLOB = "????-??-??.archive-*.parquet"


class Checkpoint(msgspec.Struct):
    """The contents of `.archive/ledger.json`."""

    format: int = FORMAT
    offsets: dict[str, dict[int, int]] = {}
    """The next offset to read, by topic id and partition. A recreated topic has a new id, so it has no offsets.

    The key of a source's topic is `<topic id>/<stream>`.
    """
    parts_written: int = 0
    moves: dict[str, str] = {}
    """The last commit's parts: staging file name, and path in the data directory."""
    erasure_due: bool = False
    """Deletions have been copied whose users may still be in older parts."""


class ArchiveStore:
    def __init__(self, directory: Location, confirm_lock: Callable[[], None]) -> None:
        self._directory, self._confirm_lock = directory, confirm_lock
        self._staging_directory = directory / ".archive" / "aside"
        self._checkpoint_file = ConditionalFile(directory / ".archive" / "ledger.json")
        self._run_id = secrets.token_hex(4)  # so that a run that has lost its lease overwrites no staged part
        self.checkpoint = self._read_checkpoint()
        self._finish_commit()

    def list_parts(self, stream: str) -> list[Location]:
        return list_parts(self._directory, stream)

    def add_part(self, stream: str, day: date, rows: pl.DataFrame) -> None:
        self.replace_part(self._directory / stream / f"{day}.archive-{self.checkpoint.parts_written:08}.parquet", rows)

    def replace_part(self, part: Location, rows: pl.DataFrame) -> None:
        """Takes effect at the next commit."""
        staging_name = f"{self.checkpoint.parts_written}-{self._run_id}"
        self.checkpoint.parts_written += 1
        with create_file(self._staging_directory / staging_name) as file:
            rows.write_parquet(file, metadata={"tripcast.archive": str(FORMAT)})
        self.checkpoint.moves[staging_name] = f"{part.parent.name}/{part.name}"

    def remove_part(self, part: Location) -> None:
        """Takes effect immediately."""
        self._confirm_lock()
        part.unlink()

    def commit(self) -> None:
        fsync_path(self._staging_directory)
        self._confirm_lock()
        self._checkpoint_file.write_content(msgspec.json.encode(self.checkpoint))
        self._finish_commit()

    def _finish_commit(self) -> None:
        for staging_name, path in self.checkpoint.moves.items():
            staged_part: Any = self._staging_directory / staging_name  # of the same type as `part`
            if staged_part.exists():
                part = self._directory / path
                part.parent.mkdir(exist_ok=True)
                self._confirm_lock()
                staged_part.replace(part)
                fsync_path(part.parent)
        self.checkpoint.moves = {}
        self._confirm_lock()
        remove_tree(self._staging_directory)  # The remaining files were never committed.
        self._staging_directory.mkdir()
        fsync_path(self._directory)

    def _read_checkpoint(self) -> Checkpoint:
        file = self._checkpoint_file.location
        if (content := self._checkpoint_file.read_content()) is None:
            if any(self._directory.glob(f"*/{_PART_GLOB}")):
                raise UserError(f"{file} is missing, so the parts in {self._directory} would be duplicated")
            return Checkpoint()
        try:
            checkpoint = msgspec.json.decode(content, type=Checkpoint)
        except msgspec.DecodeError as error:
            raise UserError(f"{file} is damaged: {error}") from None
        if checkpoint.format > FORMAT:
            raise UserError(
                f"the archive in {self._directory} has format {checkpoint.format}; this Tripcast reads {FORMAT}"
            )
        return checkpoint


@contextmanager
def open_store(directory: Location) -> Iterator[ArchiveStore]:
    (directory / ".archive").mkdir(parents=True, exist_ok=True)
    busy_error = UserError(f"another archive run is writing to {directory}")
    try:
        with hold_lock(directory / ".archive" / "lock", busy_error) as confirm_lock:
            yield ArchiveStore(directory, confirm_lock)
    except pl.exceptions.PolarsError as error:
        raise UserError(f"a part in {directory} cannot be used: {str(error).splitlines()[0]}") from None


def list_parts(directory: Location, stream: str) -> list[Location]:
    """Oldest day first. Other files in the directory are not the archive's, and are ignored."""
    return list_matches(directory / stream, _PART_GLOB)


def scan_parts(parts: list[Location], stream: str) -> pl.LazyFrame:
    """The columns that a part of format 1 lacks are null."""
    return scan_parquet_files(parts, SCHEMAS[stream])


def read_part(part: Location, stream: str) -> pl.DataFrame:
    return scan_parts([part], stream).collect()


def parse_part_date(part: Location) -> date:
    return date.fromisoformat(part.name.partition(".")[0])
