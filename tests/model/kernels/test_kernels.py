"""The optimised kernels, compared with the library functions that they replace."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model.algorithms.lhrm import PointSet, find_nearest_points
from model.kernels import algebra
from model.kernels.jit import jit_kernel
from model.records.record_types import Pick
from model.records.rendering import (
    Reason,
    RecommendationBatch,
    encode_item_fragments,
    encode_reason_fragments,
    render_items,
)

dot, add_scaled = jit_kernel(algebra.dot), jit_kernel(algebra.add_scaled)
SCORES = st.integers(-(10**8), 10**8) | st.sampled_from([0, -1, 9_999, 10_000, 99_999, 100_000, -(10**8)])


@pytest.mark.parametrize("width", [0, 1, 31, 32, 33, 64, 85])
def test_vector_arithmetic_equals_numpys_and_stays_in_its_row(width):
    rows = np.random.default_rng(width).normal(size=(3, width)).astype(np.float32)
    assert dot(rows[0], rows[1]) == pytest.approx(rows[0] @ rows[1], abs=1e-4)
    expected = np.array([rows[0], rows[1] + 0.5 * rows[0], rows[2]])
    add_scaled(rows[1], 0.5, rows[0])
    assert rows == pytest.approx(expected, abs=1e-6)


def test_bfloat16_rows_are_rounded_and_read_like_float32_rows():
    left, right = np.random.default_rng(0).normal(size=(2, 96)).astype(np.float32)
    encoded = algebra.encode_bfloat16(right)
    assert algebra.decode_bfloat16(encoded) == pytest.approx(right, rel=2**-8)
    assert dot(left, encoded) == pytest.approx(left @ algebra.decode_bfloat16(encoded), abs=1e-4)


@pytest.mark.parametrize(("point_count", "width"), [(1, 0), (1, 8), (32, 32), (100, 24)])
def test_the_nearest_points_equal_numpys(point_count, width):
    rng = np.random.default_rng(point_count)
    points, vectors = (rng.normal(size=(count, width)).astype(np.float32) for count in (point_count, 50))
    expected = np.linalg.norm(vectors[:, None] - points, axis=2).argmin(axis=1)
    assert find_nearest_points(PointSet.from_vectors(points), vectors).tolist() == expected.tolist()


@given(st.lists(st.lists(st.tuples(st.text(), SCORES, st.text()), max_size=4), max_size=4))
def test_rendered_items_are_the_json_of_their_picks_for_any_text(expected):
    picks = [pick for item_list in expected for pick in item_list]
    ids, scores, reasons = ([pick[field_index] for pick in picks] for field_index in range(3))
    indices = np.arange(len(picks))
    recommendations = RecommendationBatch(
        np.cumsum([0, *map(len, expected)]), indices, np.array(scores, np.int64), indices, np.zeros_like(indices)
    )
    item_fragments = encode_item_fragments(ids[:2]).concatenate(encode_item_fragments(ids[2:]))
    actual = [
        msgspec.json.decode(raw, type=list[Pick])
        for raw in render_items(
            recommendations, item_fragments, encode_reason_fragments(Reason(text, "code") for text in reasons)
        )
    ]
    assert actual == [
        [Pick(item_id, score / 10_000, reason, "code") for item_id, score, reason in item_list]
        for item_list in expected
    ]
