"""A user's vectors in the joint graph of shopping and travel, computed from their tokens alone."""

import math

import numpy as np

from model.algorithms.lhrm import PointSet, find_nearest_points
from model.kernels.algebra import add_scaled
from model.kernels.jit import jit_kernel
from model.kernels.prefetch import PREFETCH_DISTANCE, prefetch_row
from model.profiles.vocabulary import CELL, TRIP, TokenBatch

SHOPPING_DOMAIN, TRAVEL_DOMAIN = range(2)
# A vector starts with this many spectral coordinates, which are a feature of their own. The others are contrastive.
SPECTRAL_RANK = 32
# The leading contrastive coordinates are principal components, and suffice to choose a prototype.
_PROTOTYPE_COORDINATES = slice(SPECTRAL_RANK, SPECTRAL_RANK + 32)


@jit_kernel
def _sum_token_vectors(tokens: TokenBatch, token_vectors: np.ndarray, out: np.ndarray) -> None:
    for user_index in range(len(out)):
        shopping_count = travel_count = 0
        for index in range(tokens.starts[user_index], tokens.starts[user_index + 1]):
            prefetch_row(token_vectors, tokens.ids[min(index + PREFETCH_DISTANCE, tokens.starts[-1] - 1)])
            if tokens.spaces[index] < CELL:
                add_scaled(out[user_index, SHOPPING_DOMAIN], 1.0, token_vectors[tokens.ids[index]])
                shopping_count += 1
            elif tokens.spaces[index] == TRIP:
                add_scaled(out[user_index, TRAVEL_DOMAIN], 1.0, token_vectors[tokens.ids[index]])
                travel_count += 1
        for domain, token_count in enumerate((shopping_count, travel_count)):
            vector, scale = out[user_index, domain], np.float32(1 / math.sqrt(max(token_count, 1)))
            for dimension in range(len(vector)):
                vector[dimension] *= scale


def embed_domains(tokens: TokenBatch, token_vectors: np.ndarray) -> np.ndarray:
    """[users, 2, rank]: for each domain, the sum of the user's token vectors over the square root of their count."""
    out = np.zeros((len(tokens.home_cells), 2, token_vectors.shape[1]), np.float32)
    if token_vectors.shape[1]:
        _sum_token_vectors(tokens, token_vectors, out)
    return out


def build_prototype_points(prototypes: np.ndarray) -> PointSet:
    return PointSet.from_vectors(prototypes[:, _PROTOTYPE_COORDINATES])


def find_prototypes(points: PointSet, user_vectors: np.ndarray) -> np.ndarray:
    """The index of the prototype that is nearest to the sum of each user's two vectors."""
    shopping, travel = user_vectors[..., _PROTOTYPE_COORDINATES].swapaxes(0, 1)
    return find_nearest_points(points, np.ascontiguousarray(shopping + travel))
