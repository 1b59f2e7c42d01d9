"""The paper's equations, on manually computed values."""

import math

import numpy as np
import pytest
import torch

from model.algorithms import lhrm
from model.kernels import hash_table
from model.profiles import entry_format, vocabulary
from model.records import geo
from model.records.record_types import Behaviour, Location
from offline.data.event_log import EventLog
from offline.training.lhrm import network


def make_array(*values):
    return np.array(values, np.float32)


def test_attention_follows_equations_1_to_3():
    # Scores e_t W e_i: ln 2 for the target, 0 and ln 5 for the others. So the weights are 2/8, 1/8 and 5/8.
    target, members = make_array(1, 0), make_array([0, 0], [0, 1])
    matrix = make_array([math.log(2), math.log(5)], [9, 9])
    out = np.empty(2, np.float32)
    lhrm.apply_attention(target, members, np.ascontiguousarray(matrix.T), np.empty(2, np.float32), out)
    assert out == pytest.approx([2 / 8, 5 / 8])

    tensors = [torch.from_numpy(array) for array in (target, members, matrix)]
    assert network.apply_attention(*tensors[:2], None, tensors[2]).tolist() == pytest.approx([2 / 8, 5 / 8])
    assert network.apply_attention(*tensors[:2], torch.tensor([True, False]), tensors[2]).tolist() == pytest.approx(
        [2 / 3, 0]
    )


def test_the_loss_follows_equations_4_and_5():
    # A dot product of ln 3 predicts 3/4.
    losses = network.compute_logistic_loss(torch.full((2,), math.log(3)), torch.tensor([1.0, 0.0]))
    assert losses.tolist() == pytest.approx([-math.log(3 / 4), -math.log(1 / 4)])


def test_a_tower_is_a_perceptron_with_a_skip_connection():
    tower = lhrm.Tower(make_array([1, 1], [1, -1]), make_array(1, 0), make_array([2, 100, 1, 0]), make_array(0.5))
    out = np.empty(1, np.float32)
    lhrm.apply_tower(tower, make_array(0, 0, 1, 3), out)  # hidden units: 1 + 3 + 1 = 5, and max(1 - 3, 0) = 0
    assert out == pytest.approx([2 * 5 + 1 + 0.5])


@pytest.mark.parametrize("filters_categories, expected_mean", [(True, [1, 2]), (False, [3, 1.5])])
def test_the_embedding_is_the_mean_of_cells_and_travel_related_shopping(filters_categories, expected_mean):
    keys = [
        entry_format.hash_product_id("tent"),
        vocabulary.CATEGORY << 60 | entry_format.hash_category("camping"),
        vocabulary.CELL << 60 | geo.encode_cell("wtw37"),
        entry_format.hash_product_id("soap"),
    ]
    log = EventLog.from_records(
        [
            Behaviour("u", "tent", 1, category="camping"),
            Behaviour("u", "soap", 2, category="bathroom"),
            Behaviour("u", "never seen", 3),
            Location("u", 4, 31.1932993, 121.4396019),
        ]
    )
    tokens = vocabulary.tokenize_profiles(
        log.build_profile_batch([0], [10_000]),
        vocabulary.Vocabulary(hash_table.build_table(np.array(keys)), filters_categories),
    )
    assert lhrm.embed_users(tokens, make_array([3, 0], [0, 3], [0, 3], [9, 0]))[0] == pytest.approx(expected_mean)


def test_a_user_is_assigned_to_the_nearest_centroid():
    rng = np.random.default_rng(0)
    centroids, users = rng.normal(size=(37, 8)), rng.normal(size=(200, 8)).astype(np.float32)
    expected = np.linalg.norm(users[:, None] - centroids, axis=2).argmin(axis=1)
    assert (lhrm.find_nearest_points(lhrm.PointSet.from_vectors(centroids), users) == expected).all()


def test_a_cells_point_is_its_centre():
    code = geo.encode_cell("wtw37")
    assert np.linalg.norm(
        geo.compute_cell_centre(code) - geo.to_unit_vectors(31.1932993, 121.4396019)
    ) < geo.compute_chord_length(3.5)
    assert [geo.decode_cell(geo.truncate_cell(code, length)) for length in (5, 3)] == ["wtw37", "wtw"]
    assert geo.truncate_cell(geo.encode_cell("wt"), 3) == 0
