"""A models directory: immutable bundles, and one pointer file that names the serving versions.

The directory is local or in an object store. Readers take no lock and write nothing. Every change becomes visible in
one atomic step, so a writer that is killed at any moment leaves either the old state or the new one.
"""

import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

import msgspec
import xxhash

from model.artifacts.bundle import Bundle
from model.artifacts.manifest import Manifest, read_manifest
from model.errors import UserError
from model.storage.conditional import ConditionalFile
from model.storage.directories import (
    is_complete_directory,
    remove_directory,
    remove_unfinished_directories,
    stage_directory,
)
from model.storage.local_copies import open_local_directory
from model.storage.locations import Location, parse_location
from model.storage.locks import hold_lock

POINTER_FORMAT = 1
POINTER_FILE = "live.json"
ROLLBACK_DEPTH = 20
_VERSION_PATTERN = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


class RetrainRunningError(UserError):
    """Another retrain holds the lock of the same models directory."""


class ModelPointer(msgspec.Struct, frozen=True):
    """The serving versions. `live` is None until the first bundle is published."""

    live: str | None = None
    challenger: str | None = None
    share: float = 0.0  # the fraction of users assigned to the challenger
    since: int | None = None  # when the current A/B split began, in Unix milliseconds
    previous: tuple[str, ...] = ()  # earlier live versions, oldest first
    format: int = POINTER_FORMAT


def is_in_challenger_arm(user_id: str, pointer: ModelPointer) -> bool:
    """Whether `user_id` is assigned to the challenger.

    The hash is salted with the challenger's version, and a larger share only adds users.
    """
    if pointer.challenger is None:
        return False
    return xxhash.xxh3_64_intdigest(f"{pointer.challenger}:{user_id}".encode()) < pointer.share * 2**64


def encode_pointer(pointer: ModelPointer) -> bytes:
    return msgspec.json.format(msgspec.json.encode(pointer)) + b"\n"


class Registry:
    """The bundles of one models directory."""

    def __init__(self, directory: Location | str) -> None:
        """Sends no request to an object store."""
        self.directory = parse_location(directory)
        self._confirm_retrain_lock: Callable[[], None] | None = None
        if isinstance(self.directory, Path) and self.directory.is_file():
            raise UserError(f"the models directory {directory} is a file, not a directory")

    def read_pointer(self) -> ModelPointer:
        return _read_pointer(ConditionalFile(self.directory / POINTER_FILE))

    def list_versions(self) -> list[str]:
        """Every complete bundle, oldest first."""
        return sorted(filter(self._has_version, (path.name for path in self.directory.glob("*"))))

    def get_bundle_directory(self, version: str) -> Location:
        if not self._has_version(version):
            raise UserError(f"no model {version!r} in {self.directory}; `tripcast models list` shows what is there")
        return self.directory / version

    def read_manifest(self, version: str) -> Manifest:
        # A StoreUrl has every method of Path that read_manifest calls.
        return read_manifest(cast(Path, self.get_bundle_directory(version)))

    def load_bundle(self, version: str) -> Bundle:
        with open_local_directory(self.get_bundle_directory(version)) as directory:
            return Bundle.load(directory)

    def load_live_bundle(self) -> Bundle:
        return self.load_bundle(self.get_live_version())

    def get_live_version(self) -> str:
        return self._require_live_version(self.read_pointer())

    def add_bundle(self, bundle: Bundle) -> str:
        """Store a bundle under a new version, without serving it."""
        # Profile rows record the version of their embedding, so a version must never be reused, in any directory.
        now = datetime.now(UTC)
        version = f"{now:%Y%m%d-%H%M%S}-{now.microsecond >> 12:02x}{secrets.token_hex(2)}"
        with self._lock_changes(), stage_directory(self.directory / version) as staging_directory:
            bundle.save(staging_directory, version)
        return version

    def promote_version(self, version: str, expected_live: str | None = None) -> None:
        """Make `version` live, unless its bundle is invalid or the live version is no longer `expected_live`."""
        self.load_bundle(version)
        with self._edit_pointer() as (pointer, write_pointer):
            self.get_bundle_directory(version)  # it may have been pruned before the lock was acquired
            if expected_live not in (None, pointer.live):
                raise UserError(
                    f"the live model changed to {pointer.live} meanwhile, so {version} is stored but not live"
                )
            if pointer.live != version:
                previous = (*pointer.previous, pointer.live) if pointer.live else pointer.previous
                write_pointer(_replace_live_version(pointer, version, previous[-ROLLBACK_DEPTH:]))

    def rollback(self) -> str:
        """Restore the previous live version, and return it."""
        self._require_live_version(self.read_pointer())
        with self._edit_pointer() as (pointer, write_pointer):
            available = set(self.list_versions()) - {pointer.live}
            previous = [version for version in pointer.previous if version in available]
            if not previous:
                raise UserError(f"no earlier live model is left in {self.directory}")
            version = previous.pop()
            self.load_bundle(version)
            write_pointer(_replace_live_version(pointer, version, tuple(previous)))
        return version

    def set_challenger(self, version: str, share: float) -> None:
        """Serve a second model to a share of users."""
        if not 0 < share < 1:
            raise UserError(f"the challenger's share must be above 0 and below 1, not {share}")
        self.load_bundle(version)
        with self._edit_pointer() as (pointer, write_pointer):
            self.get_bundle_directory(version)
            if version == self._require_live_version(pointer):
                raise UserError(f"{version} is the live model, so it cannot be the challenger too")
            if (pointer.challenger, pointer.share) != (version, share):
                since = time.time_ns() // 1_000_000
                write_pointer(msgspec.structs.replace(pointer, challenger=version, share=share, since=since))

    def clear_challenger(self) -> None:
        """End the A/B test, so that the live model serves every user."""
        self._require_live_version(self.read_pointer())
        with self._edit_pointer() as (pointer, write_pointer):
            write_pointer(ModelPointer(live=pointer.live, previous=pointer.previous))

    def prune_versions(self, keep_count: int) -> list[str]:
        """Keep the newest `keep_count` bundles, the live one, the challenger and the rollback target; delete others."""
        if not self.list_versions():
            return []
        with self._lock_changes() as confirm_lock:
            pointer = self.read_pointer()
            protected = {pointer.live, pointer.challenger, *pointer.previous[-1:]}
            removed = [version for version in self.list_versions()[::-1][keep_count:] if version not in protected]
            for version in removed:
                confirm_lock()
                remove_directory(self.directory / version)
        return removed

    @contextmanager
    def lock_retraining(self) -> Iterator[None]:
        """Hold the directory's exclusive retrain lock. If its lease is lost, this registry refuses every change."""
        busy_error = RetrainRunningError(f"another retrain is running on {self.directory}")
        with hold_lock(self.directory / ".retrain.lock", busy_error) as self._confirm_retrain_lock:
            try:
                yield
            finally:
                self._confirm_retrain_lock = None

    @contextmanager
    def _lock_changes(self) -> Iterator[Callable[[], None]]:
        with hold_lock(self.directory / ".change.lock") as confirm_lock:
            if self._confirm_retrain_lock:
                self._confirm_retrain_lock()
            remove_unfinished_directories(self.directory)  # with the lock held, they belong to a crashed writer
            yield confirm_lock

    @contextmanager
    def _edit_pointer(self) -> Iterator[tuple[ModelPointer, Callable[[ModelPointer], None]]]:
        """Yields the pointer, and a function that replaces it unless another process has done so meanwhile."""
        with self._lock_changes() as confirm_lock:
            file = ConditionalFile(self.directory / POINTER_FILE)

            def write_pointer(pointer: ModelPointer) -> None:
                confirm_lock()
                file.write_content(encode_pointer(pointer))

            yield _read_pointer(file), write_pointer

    def _has_version(self, version: str) -> bool:
        return bool(_VERSION_PATTERN.fullmatch(version)) and is_complete_directory(self.directory / version)

    def _require_live_version(self, pointer: ModelPointer) -> str:
        if pointer.live is None:
            raise UserError(f"no live model in {self.directory}; run `tripcast retrain` first")
        return pointer.live


def _read_pointer(file: ConditionalFile) -> ModelPointer:
    if (content := file.read_content()) is None:
        return ModelPointer()
    try:
        pointer = msgspec.json.decode(content, type=ModelPointer)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"{file.location} is damaged ({error}); delete it and run `tripcast models promote`") from None
    if pointer.format != POINTER_FORMAT:
        raise UserError(f"{file.location} has format {pointer.format}, and this Tripcast reads format {POINTER_FORMAT}")
    return pointer


def _replace_live_version(pointer: ModelPointer, version: str, previous: tuple[str, ...]) -> ModelPointer:
    """The challenger survives a change of live version, unless the challenger itself is promoted."""
    if version == pointer.challenger:
        return ModelPointer(live=version, previous=previous)
    return msgspec.structs.replace(pointer, live=version, previous=previous)
