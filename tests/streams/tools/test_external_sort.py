import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streams.tools import external_sort
from streams.tools.external_sort import SORT_KEY, sort_frames


@pytest.fixture(autouse=True, scope="module")
def use_small_runs():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("RUN_ROWS", 10), ("BLOCK_ROWS", 3), ("MIN_BLOCKS_PER_STEP", 2)):
            patch.setattr(external_sort, name, value)
        yield


def build_frames(key_lists):
    indices = iter(range(sum(map(len, key_lists))))
    schema = {SORT_KEY: pl.Int64, "value": pl.Binary}
    return [pl.DataFrame([(key, b"%d" % next(indices)) for key in keys], schema, orient="row") for keys in key_lists]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([-1, 0, 1, 2, 2**41, 2**62]), max_size=15), max_size=6))
def test_the_sort_is_stable_across_runs_and_blocks(key_lists):
    frames = build_frames(key_lists)
    expected = sorted((row for frame in frames for row in frame.iter_rows()), key=lambda row: row[0])
    assert [row for frame in sort_frames(frames) for row in frame.iter_rows()] == expected


def test_the_merge_reads_the_rows_a_few_blocks_at_a_time():
    frames = build_frames([range(start, 300, 3) for start in range(3)])
    heights = [frame.height for frame in sort_frames(frames)]
    assert sum(heights) == 300 and max(heights) <= 18  # two blocks of each of three runs
