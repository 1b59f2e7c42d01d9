"""The profile table: Faust's RocksDB store, with one database per partition and batched reads and writes."""

import logging
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import groupby, islice
from typing import Any

import rocksdict
from faust.types import TableT

from model.errors import UserError
from streams.kafka.changelog_format import RESERVED_PREFIX
from streams.worker import adapter

log = logging.getLogger(__name__)

_OFFSET_KEY = RESERVED_PREFIX + b"offset"
_COMPACTED_AT_KEY = RESERVED_PREFIX + b"compacted"
_MB = 1 << 20
# rocksdict raises a bare Exception with RocksDB's status text. A missing file of a database is corruption too.
_CORRUPTION_PREFIXES = ("Corruption", "IO error: No such file or directory")


class TableCorruptError(Exception):
    """A partition is corrupt on disk. Reopening it resets it, so that it is restored from the changelog."""


class ProfileTable:
    def __init__(self, table: TableT, memory_mb: int) -> None:
        self._databases, self._get_path = adapter.open_databases(table)
        self._options = build_rocksdb_options(memory_mb * _MB)
        # The changelog is the write-ahead log: rows and their offset are flushed atomically, or restored again.
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = True  # type: ignore[method-assign, assignment]
        self._scan_options = rocksdict.ReadOptions()
        self._scan_options.fill_cache(False)  # type: ignore[call-arg]
        self.corrupt_partitions: set[int] = set()
        self._compactor = ThreadPoolExecutor(1)
        self._compactions: dict[int, Future[None]] = {}

    def open_partition(self, partition: int) -> None:
        if partition not in self._databases:
            with suppress(TableCorruptError):
                self._open_database(partition)
        if partition in self.corrupt_partitions:
            self.reset_partition(partition)

    def reset_partition(self, partition: int) -> None:
        self._close_database(partition)
        shutil.rmtree(self._get_path(partition), ignore_errors=True)
        self.corrupt_partitions.discard(partition)
        self._open_database(partition)

    def raise_if_corrupt(self, partitions: Iterable[int]) -> None:
        """Raise for corruption that an HTTP request or a background compaction detected."""
        for partition, compaction in list(self._compactions.items()):
            if compaction.done():
                self._compactions.pop(partition).result()
        if corrupt := self.corrupt_partitions.intersection(partitions):
            raise TableCorruptError(f"partitions {sorted(corrupt)} are corrupt on disk")

    def compact_due_partition(self, partitions: Iterable[int], interval_s: float) -> None:
        """Compact one overdue partition in the background. RocksDB would keep an idle one's deleted rows forever."""
        now = int(time.time())
        for partition in () if self._compactions else partitions:
            compacted_at = self.get_value(partition, _COMPACTED_AT_KEY)
            if compacted_at is None or now >= int(compacted_at) + interval_s:
                with self._translate_errors(partition):
                    self._databases[partition].put(_COMPACTED_AT_KEY, b"%d" % now, self._write_options)
                if compacted_at is not None:
                    self._compactions[partition] = self._compactor.submit(self._compact_partition, partition)
                    return

    def close_all_except(self, retained: Collection[int]) -> None:
        """A partition that is being compacted stays open until the next call, unless `retained` is empty."""
        for partition in self._databases.keys() - retained - (self._compactions.keys() if retained else set()):
            self._close_database(partition)

    def delete_all_except(self, retained: Collection[int], partition_count: int) -> None:
        for partition in set(range(partition_count)).difference(retained):
            self._close_database(partition)
            shutil.rmtree(self._get_path(partition), ignore_errors=True)

    def get_value(self, partition: int, key: bytes) -> bytes | None:
        with self._translate_errors(partition):
            return self._databases[partition].get(key)

    def get_rows(self, partitions: Sequence[int], keys: list[bytes]) -> list[bytes | None]:
        """Make one RocksDB call for each run of consecutive `keys` in the same partition."""
        rows: list[bytes | None] = []
        for partition, run in groupby(partitions):
            with self._translate_errors(partition):
                rows += self._databases[partition].get(keys[len(rows) : len(rows) + len(list(run))])
        return rows

    def scan_rows(self, partition: int, start_key: bytes, limit: int) -> tuple[list[bytes], list[bytes]]:
        """Return up to `limit` user keys and their profile rows, in key order from `start_key`."""
        database = self._databases[partition]
        with self._translate_errors(partition):
            pairs = list(islice(database.items(from_key=start_key, read_opt=self._scan_options), limit))
            if len(pairs) < limit:  # `items` ends silently at a corrupt block, and only an iterator has a status
                iterator = database.iter(self._scan_options)
                try:
                    iterator.seek(pairs[-1][0] + b"\0" if pairs else start_key)
                    iterator.status()
                finally:
                    del iterator  # a reference from a traceback would keep the database open
        user_count = (
            sum(key < RESERVED_PREFIX for key, _ in pairs) if pairs and pairs[-1][0] >= RESERVED_PREFIX else len(pairs)
        )
        return [key for key, _ in pairs[:user_count]], [row for _, row in pairs[:user_count]]

    def get_offset(self, partition: int) -> int:
        """Return the changelog offset up to which the partition has been applied."""
        return int(self.get_value(partition, _OFFSET_KEY) or 0)

    def write_changes(self, partition: int, changes: Iterable[tuple[bytes, bytes | None]], offset: int) -> None:
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                del batch[key]
            else:
                batch[key] = value
        batch[_OFFSET_KEY] = b"%d" % offset
        with self._translate_errors(partition):
            self._databases[partition].write(batch, self._write_options)

    def _open_database(self, partition: int) -> None:
        with self._translate_errors(partition):
            self._databases[partition] = rocksdict.Rdict(str(self._get_path(partition)), self._options)

    def _compact_partition(self, partition: int) -> None:
        options = rocksdict.CompactOptions()
        options.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force_optimized())
        with self._translate_errors(partition):
            self._databases[partition].compact_range(None, None, options)

    def _close_database(self, partition: int) -> None:
        if compaction := self._compactions.pop(partition, None):
            wait([compaction])
        if (database := self._databases.pop(partition, None)) is not None:
            # Closing flushes. Whatever a full or corrupt disk fails to store is restored from the changelog.
            with suppress(TableCorruptError, UserError), self._translate_errors(partition):
                database.close()

    @contextmanager
    def _translate_errors(self, partition: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(error, OSError):
                raise
            if not str(error).startswith(_CORRUPTION_PREFIXES):
                raise UserError(f"cannot use {self._get_path(partition)}: {error}") from None
            log.warning("partition %d is corrupt on disk, so it will be rebuilt: %s", partition, error)
            self.corrupt_partitions.add(partition)
            raise TableCorruptError(f"partition {partition} is corrupt on disk") from None


def build_rocksdb_options(memory_bytes: int) -> Any:
    """All partitions share one cache, to which their indexes, filters and write buffers are charged too."""
    cache = rocksdict.Cache(memory_bytes)
    block_options = rocksdict.BlockBasedOptions()
    block_options.set_block_cache(cache)
    block_options.set_cache_index_and_filter_blocks(True)
    block_options.set_pin_l0_filter_and_index_blocks_in_cache(True)
    block_options.set_bloom_filter(10, False)
    # Otherwise a read would load a file's whole index and filter, once those of all files exceed the cache.
    block_options.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    block_options.set_partition_filters(True)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(block_options)
    buffer_manager = rocksdict.WriteBufferManager.new_write_buffer_manager_with_cache(memory_bytes // 2, False, cache)
    options.set_write_buffer_manager(buffer_manager)
    options.set_write_buffer_size(memory_bytes // 16)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.01)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_bottommost_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(_MB)
    return options
