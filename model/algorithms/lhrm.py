"""LHRM inference on NumPy arrays: pooling, user groups, attention and the towers.

Equation numbers are those of the paper. D is the embedding width.
"""

import math
from typing import NamedTuple

import numpy as np

from model.kernels.algebra import add_scaled, dot, find_maximum
from model.kernels.jit import jit_inline, jit_kernel
from model.kernels.prefetch import PREFETCH_DISTANCE, align_array, prefetch_row
from model.kernels.simd import SIMD_WIDTH, broadcast_scalar, load_vector, multiply_add, store_vector
from model.profiles import entry_format
from model.profiles.vocabulary import CELL, TokenBatch
from model.records.fields import flatten_attributes
from model.records.record_types import Item


class Tower(NamedTuple):
    """A perceptron over [attended group, attributes], with one hidden layer."""

    first: np.ndarray  # [hidden, 2D]
    first_bias: np.ndarray
    second: np.ndarray  # [D, hidden + 2D]: it has a skip connection from the input
    second_bias: np.ndarray


class PointSet(NamedTuple):
    """Points for exact nearest-neighbour search. `half_norms` holds half of each squared norm."""

    vectors: np.ndarray  # [count, D]
    half_norms: np.ndarray

    @classmethod
    def from_vectors(cls, vectors: np.ndarray) -> PointSet:
        vectors = np.array(vectors, np.float32, order="C")
        return cls(vectors, (vectors**2).sum(axis=1) / np.float32(2))


class UserGroups(NamedTuple):
    """The source domain: token vectors, and the clusters of users' mean token vectors."""

    token_vectors: np.ndarray  # [tokens, D] from skip-gram
    centroids: PointSet
    members: np.ndarray  # [clusters, members, D]: group representatives, as a worker cannot read other users


class Lhrm(NamedTuple):
    attention: np.ndarray  # [D, D], W_a of equation 2, transposed
    side_vectors: np.ndarray  # [most frequent tokens, D], trained on travel events: the user's side information
    user_tower: Tower
    item_tower: Tower
    attribute_keys: np.ndarray  # item attributes, ascending
    attribute_vectors: np.ndarray


@jit_kernel
def _find_nearest_points(
    columns: np.ndarray, vectors: np.ndarray, scores: np.ndarray, nearest_indices: np.ndarray
) -> None:
    """`columns` is [D + 1, padded points]: the points' coordinates, then minus their half norms."""
    last_row = len(vectors) - 1
    for row in range(0, len(vectors), 4):  # four rows share each load, and their sums do not wait for each other
        second, third, fourth = min(row + 1, last_row), min(row + 2, last_row), min(row + 3, last_row)
        for start in range(0, scores.shape[1], SIMD_WIDTH):
            a = b = c = d = load_vector(columns[vectors.shape[1]], start)
            for dimension in range(vectors.shape[1]):
                coordinates = load_vector(columns[dimension], start)
                a = multiply_add(broadcast_scalar(vectors[row, dimension]), coordinates, a)
                b = multiply_add(broadcast_scalar(vectors[second, dimension]), coordinates, b)
                c = multiply_add(broadcast_scalar(vectors[third, dimension]), coordinates, c)
                d = multiply_add(broadcast_scalar(vectors[fourth, dimension]), coordinates, d)
            for offset, sums in enumerate((a, b, c, d)):
                store_vector(scores[offset], start, sums)
        for offset in range(min(4, len(vectors) - row)):
            nearest_indices[row + offset] = find_maximum(scores[offset])


def find_nearest_points(points: PointSet, vectors: np.ndarray) -> np.ndarray:
    """The index of the nearest point to each of `vectors` [n, D]. Transposed points need no horizontal sums."""
    point_count, width = points.vectors.shape
    columns = np.zeros((width + 1, -(-point_count // SIMD_WIDTH) * SIMD_WIDTH), np.float32)
    columns[-1] = -np.inf
    columns[:-1, :point_count], columns[-1, :point_count] = points.vectors.T, -points.half_norms
    nearest_indices = np.empty(len(vectors), np.int64)
    _find_nearest_points(align_array(columns), vectors, np.empty((4, columns.shape[1]), np.float32), nearest_indices)
    return nearest_indices


@jit_inline
def _get_lookahead_token(tokens: TokenBatch, index: int) -> int:
    return tokens.ids[min(index + PREFETCH_DISTANCE, tokens.starts[-1] - 1)]


@jit_kernel
def _pool_tokens(tokens: TokenBatch, token_vectors: np.ndarray, pooled: np.ndarray) -> None:
    for user_index in range(len(pooled)):
        token_count = 0
        for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
            prefetch_row(token_vectors, _get_lookahead_token(tokens, index))
            if tokens.spaces[index] <= CELL:
                add_scaled(pooled[user_index], 1.0, token_vectors[tokens.ids[index]])
                token_count += 1
        for dimension in range(pooled.shape[1]):
            pooled[user_index, dimension] /= max(token_count, 1)


def embed_users(tokens: TokenBatch, token_vectors: np.ndarray) -> np.ndarray:
    """The rolling embeddings [n, D]: each the mean of the user's shopping and cell tokens."""
    pooled = np.zeros((len(tokens.home_cells), token_vectors.shape[1]), np.float32)
    _pool_tokens(tokens, token_vectors, pooled)
    return pooled


@jit_kernel
def apply_attention(
    target: np.ndarray, members: np.ndarray, attention: np.ndarray, query: np.ndarray, out: np.ndarray
) -> None:
    """Equations 1 to 3: the softmax-weighted mean of a group and its target. `query` is scratch space."""
    for dimension in range(len(query)):
        query[dimension] = dot(attention[dimension], target)
    max_logit = dot(query, target)
    for index in range(len(members)):
        max_logit = max(max_logit, dot(query, members[index]))
    weight_sum = math.exp(dot(query, target) - max_logit)
    out[:] = 0
    add_scaled(out, weight_sum, target)
    for index in range(len(members)):
        weight = math.exp(dot(query, members[index]) - max_logit)
        add_scaled(out, weight, members[index])
        weight_sum += weight
    for dimension in range(len(out)):
        out[dimension] /= weight_sum


@jit_kernel
def apply_tower(tower: Tower, activations: np.ndarray, out: np.ndarray) -> None:
    """Run the forward pass of `tower`. `activations` holds a buffer for the hidden units, followed by the input."""
    hidden_count = len(tower.first_bias)
    for unit in range(hidden_count):
        activations[unit] = max(dot(tower.first[unit], activations[hidden_count:]) + tower.first_bias[unit], 0)
    for unit in range(len(out)):
        out[unit] = dot(tower.second[unit], activations) + tower.second_bias[unit]


@jit_kernel
def _compute_user_vectors(
    lhrm: Lhrm,
    members: np.ndarray,
    tokens: TokenBatch,
    embeddings: np.ndarray,
    clusters: np.ndarray,
    activations: np.ndarray,
    out: np.ndarray,
) -> None:
    width = out.shape[1]
    attended, side = activations[-2 * width : -width], activations[-width:]
    for user_index in range(len(out)):
        apply_attention(embeddings[user_index], members[clusters[user_index]], lhrm.attention, side, attended)
        side[:] = 0
        for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
            prefetch_row(lhrm.side_vectors, min(_get_lookahead_token(tokens, index), len(lhrm.side_vectors)))
            if tokens.ids[index] < len(lhrm.side_vectors):
                add_scaled(side, math.sqrt(tokens.weights[index]), lhrm.side_vectors[tokens.ids[index]])
        apply_tower(lhrm.user_tower, activations, out[user_index])


def compute_user_vectors(
    lhrm: Lhrm, groups: UserGroups, tokens: TokenBatch, embeddings: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """s_u of equation 4 for each user, [n, D]."""
    out = np.empty_like(embeddings)
    _compute_user_vectors(
        lhrm, groups.members, tokens, embeddings, clusters, np.empty_like(lhrm.user_tower.second[0]), out
    )
    return out


def hash_item_attributes(item: Item) -> list[int]:
    pairs = flatten_attributes({"topic": item.topic, "place": item.place} | item.attributes)
    if item.price is not None:
        pairs.append(("price band", str(round(2 * math.log1p(item.price)))))
    if item.lat is not None and item.lon is not None:
        pairs.append(("area", f"{item.lat // 3:.0f} {item.lon // 3:.0f}"))
    return [entry_format.hash_attribute(*pair) for pair in pairs]


def compute_new_item_vector(lhrm: Lhrm, item: Item) -> np.ndarray:
    """s_i for an item that was not in the training data: it has no embedding and no group, only attributes."""
    keys = np.array(hash_item_attributes(item), np.int64)
    attribute_indices = np.searchsorted(lhrm.attribute_keys, keys[np.isin(keys, lhrm.attribute_keys)])
    activations, out = np.zeros_like(lhrm.item_tower.second[0]), np.empty_like(lhrm.item_tower.second_bias)
    activations[-len(out) :] = lhrm.attribute_vectors[attribute_indices].sum(axis=0) / math.sqrt(
        max(len(attribute_indices), 1)
    )
    apply_tower(lhrm.item_tower, activations, out)
    return out
