"""The table on a corrupt or unusable disk, and compaction of an idle partition."""

import asyncio
import random
import resource
import signal

import pytest

from model.errors import UserError
from streams.worker.adapter import BatchApp
from streams.worker.state.table import ProfileTable, TableCorruptError
from tests.fixtures.brokers import wait_until

ROWS = [(b"user%04d" % index, random.Random(index).randbytes(500)) for index in range(2000)]


@pytest.fixture
def table(tmp_path):
    """Partition 0 has `ROWS` up to offset 7, and is closed."""

    async def create_table():
        return ProfileTable(BatchApp("group", tmp_path, "http://127.0.0.1:1", {}).Table("profiles"), memory_mb=16)

    table = asyncio.run(create_table())
    table.open_partition(0)
    table.write_changes(0, ROWS, offset=7)
    table.close_all_except(())
    yield table
    table.close_all_except(())


def flip_bits(file, relative_offset):
    content = bytearray(file.read_bytes())
    content[int(len(content) * relative_offset)] ^= 0x55
    file.write_bytes(content)


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST-*", "CURRENT"])
@pytest.mark.parametrize("corruption", ["truncate", "delete"])
def test_a_database_that_is_corrupt_on_opening_is_reset(table, tmp_path, pattern, corruption):
    for file in tmp_path.rglob(pattern):
        file.unlink() if corruption == "delete" else file.write_bytes(b"junk")
    table.open_partition(0)
    assert table.get_offset(0) == 0


@pytest.mark.parametrize("relative_offset", [0, 0.5])
@pytest.mark.parametrize("method", ["scan_rows", "get_rows"])
def test_a_corrupt_block_is_never_reported_as_missing_rows(table, tmp_path, relative_offset, method):
    flip_bits(next(tmp_path.rglob("*.sst")), relative_offset)
    table.open_partition(0)
    with pytest.raises(TableCorruptError):
        table.scan_rows(0, b"", 5000) if method == "scan_rows" else table.get_rows(
            [0] * len(ROWS), [key for key, _ in ROWS]
        )
    table.open_partition(0)
    assert table.get_offset(0) == 0


def test_an_error_that_is_not_corruption_deletes_nothing(table, tmp_path):
    lock = next(tmp_path.rglob("LOCK"))
    lock.unlink()
    lock.mkdir()  # unlike a permission error, this also fails for root
    with pytest.raises(UserError, match="cannot use .*profiles-0"):
        table.open_partition(0)
    lock.rmdir()
    table.open_partition(0)
    assert table.get_offset(0) == 7


def test_a_full_disk_raises_a_one_line_error_and_keeps_the_partition(table):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    table.open_partition(0)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"cannot use [^\n]*File too large$"):
            wait_until(lambda: table.write_changes(0, ROWS, offset=8))
        table.close_all_except(())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    table.open_partition(0)
    assert table.get_offset(0) == 7


def test_an_overwritten_row_is_compacted_out_of_an_idle_partition(table, tmp_path):
    def is_on_disk():
        table.compact_due_partition([0], interval_s=1)
        table.raise_if_corrupt([0])
        return any(ROWS[0][1][100:200] in read_if_present(file) for file in tmp_path.rglob("*.sst"))

    table.open_partition(0)
    table.write_changes(0, [(ROWS[0][0], b"erased")], offset=8)
    assert is_on_disk()
    wait_until(lambda: not is_on_disk())
    assert table.get_value(0, ROWS[1][0]) == ROWS[1][1]


def read_if_present(file):
    try:
        return file.read_bytes()
    except FileNotFoundError:  # compaction has just removed it
        return b""
