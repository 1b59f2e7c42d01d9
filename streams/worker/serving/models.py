"""The serving engines, and their hot swap when the pointer file changes."""

import asyncio
import gc
import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from model.artifacts.manifest import InvalidBundleError
from model.artifacts.registry import ModelPointer, Registry, is_in_challenger_arm
from model.artifacts.shared_copies import TemporaryDirectoryError
from model.engine import Engine
from model.errors import UserError
from model.filtering.attribute_index import CacheKeys
from model.settings import Placement, Rules
from model.storage.clients import StoreError
from model.storage.store_url import StoreUrl
from streams.kafka.partitioner import compute_partition
from streams.worker.serving.catalogue import BackgroundRunner, CatalogueFollower
from streams.worker.serving.model_cache import ModelCache

log = logging.getLogger(__name__)

CACHE_DIRECTORY_NAME = "model-cache"
_POLL_INTERVAL_S = 0.5
_STORE_POLL_INTERVAL_S = 2.0  # each poll of an object store is a billed request
_RETRY_INTERVAL_S = 30  # a rejected bundle may have been only partially copied
_LOADER_NICENESS = 12  # on a busy core, loading gets about 6% of the CPU time


class ModelManager:
    """A batch is computed without awaiting, so it sees one pointer and one set of engines from start to end."""

    def __init__(
        self,
        registry: Registry,
        rules: Rules,
        placements: Mapping[str, Placement],
        follower: CatalogueFollower,
        state_directory: Path,
    ) -> None:
        """Bundles are loaded from `local_directory`, which is a cache if `registry` is in an object store."""
        self._source = source = registry.directory
        self.local_directory = state_directory / CACHE_DIRECTORY_NAME if isinstance(source, StoreUrl) else source
        self._cache = ModelCache(source, self.local_directory) if isinstance(source, StoreUrl) else None
        self.registry = Registry(self.local_directory)
        self.rules, self.placements, self.follower = rules, placements, follower
        self.is_store_reachable = True
        self.pointer = ModelPointer()  # the versions being served
        self.ready = asyncio.Event()
        self.load_error: str | None = None  # why the pointer file is not fully applied
        self.load_error_count = 0
        self._engines: dict[str | None, Engine] = {}
        self._swap_count = 0

    @property
    def revision(self) -> tuple[int, int]:
        """Changes whenever a published list may have become outdated."""
        return self._swap_count, self.follower.withdrawal_count

    def get_engine(self, user_id: str | None = None) -> Engine:
        uses_challenger = user_id is not None and is_in_challenger_arm(user_id, self.pointer)
        return self._engines[self.pointer.challenger if uses_challenger else self.pointer.live]

    def group_users_by_engine(self, user_ids: Sequence[str]) -> list[tuple[Engine, Sequence[int]]]:
        """Return each engine with the indices in `user_ids` of the users that it serves."""
        if self.pointer.challenger is None:
            return [(self.get_engine(), range(len(user_ids)))]
        indices_by_engine: dict[Engine, list[int]] = {}
        for user_index, user_id in enumerate(user_ids):
            indices_by_engine.setdefault(self.get_engine(user_id), []).append(user_index)
        return list(indices_by_engine.items())

    def get_creation_time_ms(self, version: str) -> int:
        return self._engines[version].bundle.manifest.created

    async def watch_pointer(self) -> None:
        rejected_pointer, retry_at = None, 0.0
        while True:
            pointer = None
            try:
                pointer = await self._read_pointer()
                if pointer.live is None:  # not counted as a load error
                    self._report_load_error(f"no live model in {self._source}; run `tripcast retrain`")
                elif pointer != rejected_pointer or time.monotonic() > retry_at:
                    self.load_error = self.load_error if pointer == rejected_pointer else None
                    await self._apply_pointer(pointer)
                    rejected_pointer = self.load_error = None
            except (UserError, OSError) as error:
                rejected_pointer, retry_at = pointer, time.monotonic() + _RETRY_INTERVAL_S
                self.load_error_count += str(error) != self.load_error and not isinstance(error, StoreError)
                self._report_load_error(str(error))
            if self._cache and not self.ready.is_set():
                await self._apply_cached_pointer()
            await self._drop_unused_engines()
            await asyncio.sleep(_STORE_POLL_INTERVAL_S if self._cache else _POLL_INTERVAL_S)

    async def _read_pointer(self) -> ModelPointer:
        if self._cache is None:
            return await asyncio.to_thread(self.registry.read_pointer)
        try:
            pointer = await self._cache.fetch_pointer()
        except (UserError, OSError) as error:
            self.is_store_reachable = not isinstance(error, StoreError)
            raise
        self.is_store_reachable = True
        return pointer

    async def _apply_cached_pointer(self) -> None:
        """Resume serving the models of the previous run. `load_error` keeps the reason why that is necessary."""
        with suppress(UserError, OSError):
            if (pointer := await asyncio.to_thread(self.registry.read_pointer)).live:
                await self._apply_pointer(pointer)

    async def _apply_pointer(self, pointer: ModelPointer) -> None:
        await self._load_engine(pointer.live)
        try:
            await self._load_engine(pointer.challenger)
        except UserError, OSError:
            await self._activate_pointer(ModelPointer(live=pointer.live, previous=pointer.previous))
            raise
        await self._activate_pointer(pointer)

    async def _activate_pointer(self, pointer: ModelPointer) -> None:
        if pointer != self.pointer:
            self.pointer, self._swap_count = pointer, self._swap_count + 1
            self.ready.set()
            challenger_suffix = (
                f", and {pointer.challenger} to {pointer.share:.0%} of users" if pointer.challenger else ""
            )
            log.info("serving model %s%s", pointer.live, challenger_suffix)
            if self._cache:
                await asyncio.to_thread(self._cache.save_pointer, pointer)

    async def _load_engine(self, version: str | None) -> None:
        if version is None or version in self._engines:
            return
        with self._open_loader() as run_in_background:
            engine = await self._build_engine(version, run_in_background)
            live_engine = self._engines.get(self.pointer.live)
            cache_keys = live_engine.catalogue.attribute_index.get_cache_keys() if live_engine else CacheKeys()
            # Until it has caught up, the new engine would recommend items that were withdrawn after its training.
            await self.follower.attach_catalogue(
                engine.catalogue, partial(_warm_up_engine, engine, cache_keys), run_in_background
            )
        self.follower.campaigns.attach_fold(engine.campaigns)
        self._engines[version] = engine
        if not live_engine:
            gc.freeze()  # numba's objects, which each full collection would traverse

    async def _build_engine(self, version: str, run_in_background: BackgroundRunner) -> Engine:
        def build_engine() -> Engine:
            return Engine(self.registry.load_bundle(version), self.rules, self.placements)

        try:
            return await run_in_background(build_engine)
        except UserError as error:
            if self._cache is None or isinstance(error, TemporaryDirectoryError):
                raise
        await self._cache.download_bundle(version, self._get_niceness())  # the cached bundle is missing or damaged
        try:
            return await run_in_background(build_engine)
        except InvalidBundleError:
            await asyncio.to_thread(self._cache.discard_bundle, version)
            raise

    def _get_niceness(self) -> int:
        return _LOADER_NICENESS if self.ready.is_set() and sys.platform == "linux" else 0  # elsewhere it is per process

    @contextmanager
    def _open_loader(self) -> Iterator[BackgroundRunner]:
        """Runs functions in a new thread, because a thread's niceness cannot be lowered again."""
        executor = ThreadPoolExecutor(1, "model-loader", os.nice, (self._get_niceness(),))
        try:
            yield partial(asyncio.get_running_loop().run_in_executor, executor)
        finally:
            executor.shutdown(wait=False)

    def _report_load_error(self, cause: str) -> None:
        if cause != self.load_error:
            self.load_error = cause
            log.error("%s: %s", f"keeping model {self.pointer.live}" if self.pointer.live else "waiting", cause)

    async def _drop_unused_engines(self) -> None:
        for version in self._engines.keys() - {self.pointer.live, self.pointer.challenger}:
            last_references = [self._engines.pop(version)]
            with self._open_loader() as run_in_background:
                await self.follower.detach_catalogue(last_references[0].catalogue, run_in_background)
                await run_in_background(last_references.clear)  # unmaps the bundle and frees the arrays


def _warm_up_engine(engine: Engine, cache_keys: CacheKeys) -> None:
    engine.warm_up()
    engine.catalogue.attribute_index.fill_caches(cache_keys)
    compute_partition("", 1)  # loads the partitioner's kernel, which would otherwise delay the first batch
