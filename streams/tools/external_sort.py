"""A stable sort of more rows than fit in memory."""

import io
import tempfile
from collections.abc import Iterable, Iterator
from itertools import batched, pairwise
from typing import IO, NamedTuple

import polars as pl

SORT_KEY = "sort_key"
# Rows are sorted in runs, which are stored in blocks. The merge holds up to two blocks per run.
RUN_ROWS, BLOCK_ROWS = 500_000, 5_000
MIN_BLOCKS_PER_STEP = 40
_RANK = "rank"  # the sort key in the high 64 bits, and the row's index in the input in the low ones


class _Block(NamedTuple):
    first_rank: int
    offset: int
    size: int


def sort_frames(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Consume `frames`, which share a schema, and then yield their rows in order of the Int64 column SORT_KEY."""
    with tempfile.TemporaryFile() as file:  # It has no name, so it is removed even if the process is killed.
        runs = [[_write_block(file, rows) for rows in run.iter_slices(BLOCK_ROWS)] for run in _sort_runs(frames)]
        blocks = sorted(block for run in runs for block in run)
        steps = batched(blocks, max(MIN_BLOCKS_PER_STEP, len(runs)), strict=False)
        remainder: list[pl.DataFrame] = []
        for step, next_step in pairwise([*steps, ()]):
            rows = pl.concat([*remainder, *(_read_block(file, block) for block in step)]).sort(_RANK)
            # No unread row precedes the first row of the next block.
            count = rows.select((pl.col(_RANK) < next_step[0].first_rank).sum()).item() if next_step else rows.height
            yield rows.head(count).drop(_RANK)
            remainder = [_copy_rows(rows.slice(count))]


def _sort_runs(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    first_index = 0
    for run in _concatenate_frames(frames):
        indices = pl.int_range(first_index, first_index + run.height, dtype=pl.Int64).cast(pl.Int128)
        ranks = pl.col(SORT_KEY).cast(pl.Int128) * pl.lit(2**64, pl.Int128) + indices
        yield run.with_columns(ranks.alias(_RANK)).sort(_RANK)
        first_index += run.height


def _concatenate_frames(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    pending: list[pl.DataFrame] = []
    row_count = 0
    for frame in frames:
        pending.append(frame)
        if (row_count := row_count + frame.height) >= RUN_ROWS:
            yield pl.concat(pending)
            pending, row_count = [], 0
    if row_count:
        yield pl.concat(pending)


def _write_block(file: IO[bytes], rows: pl.DataFrame) -> _Block:
    return _Block(rows[_RANK][0], file.tell(), file.write(_serialize_rows(rows)))


def _read_block(file: IO[bytes], block: _Block) -> pl.DataFrame:
    file.seek(block.offset)
    return pl.read_ipc_stream(file.read(block.size))


def _copy_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """A slice would keep the string buffers of every block that was read before it."""
    return pl.read_ipc_stream(_serialize_rows(rows))


def _serialize_rows(rows: pl.DataFrame) -> bytes:
    # The newer string layout would write whole buffers, with the strings of other rows.
    rows.write_ipc_stream(buffer := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()
