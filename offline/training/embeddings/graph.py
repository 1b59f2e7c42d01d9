"""Learns token and item vectors from the joint graph of shopping and travel.

The nodes are product, category and travel item tokens, and each user links all of theirs, so a user of one domain
contributes too. A spectral embedding initializes the vectors, a contrastive loss on linked pairs refines them, and
graph convolution smooths them. The adjacency matrix is never built: its size is quadratic in a user's nodes.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional

from model.algorithms.graph import SPECTRAL_RANK, embed_domains
from model.artifacts.parameters import GRAPH, MAX_CANDIDATE_LIMITS, GraphEmbeddings
from model.kernels.algebra import encode_bfloat16
from model.profiles import vocabulary as spaces
from model.profiles.entry_format import TIME_MASK
from model.profiles.vocabulary import SPACE_SHIFT
from offline.data.event_log import EventLog
from offline.training.budget import split_user_share
from offline.training.embeddings.tokenization import TokenTable, build_token_matrix, generate_token_batches
from offline.training.embeddings.user_groups import fit_k_means
from offline.training.holdout import TokenizedCases
from offline.training.statistics.counts import ItemStatistics
from offline.training.statistics.item_order import ItemColumns
from offline.training.statistics.sparse_rows import narrow_indices

RANKS, CONVOLUTION_COUNTS = (32, 64), (0, 1, 2, 3)
CROSS_DOMAIN_WEIGHT = 3.0  # of a link between the domains, relative to one within a domain
EXTRA_EIGENVECTORS, POWER_ITERATIONS = 32, 12
# The spectral score weighs a dimension by a power of its eigenvalue, and an item by a power of its popularity.
SPECTRAL_POWER, SPECTRAL_BIAS, SPECTRAL_WEIGHT = 2.5, 0.15, 0.25
TEMPERATURE, LEARNING_RATE = 0.25, 0.03
PAIRS_PER_BATCH, NEGATIVES_PER_BATCH, PAIRS_PER_ENTRY = 4096, 256, 4
BASE_MAX_STEPS, ENTRIES_PER_STEP = 400, 10_000  # a large graph gets more steps
PROTOTYPE_COUNT, SAMPLE_USER_COUNT = 256, 10_000
# Validation: the popularity-sampled negatives, the score weights tried, and the log-likelihood that a dimension
# must gain per case to pay for its serving cost.
VALIDATION_NEGATIVES, VALIDATION_WEIGHTS, MIN_GAIN = 256, (1.4, 1.0, 0.7, 0.5, 0.3, 0.15, 0.05), 1e-4


class GraphChoice(NamedTuple):
    rank: int = 32
    convolution_count: int = 2
    # The scale of each domain's scores, at which they add to log popularity.
    shopping_weight: float = 0.5
    travel_weight: float = 0.5


class NodeVectors(NamedTuple):
    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    contrastive: np.ndarray  # unit vectors, before convolution


class JointGraph:
    def __init__(self, shards: Sequence[EventLog], tokens: TokenTable, user_share: float, seed: int) -> None:
        """The graph of a random `user_share` of the users."""
        self._rng, matrices = np.random.default_rng(seed), []
        shard_count, share_of_shard = split_user_share(user_share, len(shards))
        for shard in shards[:shard_count]:
            user_count, node_spaces = len(shard.user_ids), (spaces.PRODUCT, spaces.CATEGORY, spaces.TRIP)
            user_indices = np.sort(self._rng.permutation(user_count)[: math.ceil(user_count * share_of_shard)])
            for batch in generate_token_batches(shard, tokens.vocabulary, user_indices, TIME_MASK):
                matrix = build_token_matrix(batch, node_spaces, len(tokens.keys)).sign()
                matrices.append(narrow_indices(matrix[np.diff(matrix.indptr) > 1]))
        matrix = sparse.vstack(matrices, "csr")
        self._token_count, self._tokens = len(tokens.keys), np.flatnonzero(np.bincount(matrix.indices))
        is_travel = tokens.keys[self._tokens] >> SPACE_SHIFT == spaces.TRIP
        # Row 2u holds user u's shopping nodes, and row 2u + 1 their travel nodes.
        users, nodes = matrix[:, self._tokens].nonzero()
        self._members = sparse.csr_array(
            (np.ones(len(nodes), np.float32), (2 * users + is_travel[nodes], nodes)),
            shape=(2 * matrix.shape[0], len(self._tokens)),
        )
        self._user_weights = np.repeat(1 / np.diff(matrix.indptr), 2).astype(np.float32)
        self._self_links = self._members.T @ self._user_weights
        self._degrees = self._multiply(np.ones((len(self._tokens), 1), np.float32)) + 1

    def fit_vectors(self) -> NodeVectors:
        if len(self._tokens) < 2:
            return NodeVectors(np.zeros(max(RANKS), np.float32), *np.zeros((2, 0, max(RANKS)), np.float32))
        values, eigenvectors = self._fit_spectral(max(RANKS))
        # One direction only encodes degree. In a connected graph it is the first eigenvector.
        direction = np.sqrt(self._degrees / self._degrees.sum())
        initial = (eigenvectors - direction * (direction.T @ eigenvectors)) * values**2
        return NodeVectors(values, eigenvectors, self._fit_contrastive(initial))

    def scatter_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """[tokens + 1, width] from [nodes, width]. Zero for a token with no link, and for the token -1."""
        token_vectors = np.zeros((self._token_count + 1, vectors.shape[1]), np.float32)
        token_vectors[self._tokens] = vectors
        return token_vectors

    def convolve_vectors(self, vectors: np.ndarray, choice: GraphChoice) -> np.ndarray:
        """[nodes, rank]: the principal components of the convolved `vectors`."""
        for _ in range(choice.convolution_count):
            vectors = (vectors + self._multiply(vectors) / self._degrees) / 2
        return vectors @ np.linalg.eigh(vectors.T @ (self._degrees * vectors))[1][:, ::-1][:, : choice.rank]

    def _multiply(self, vectors: np.ndarray) -> np.ndarray:
        """The adjacency matrix times `vectors`. A user adds 1 / their node count to the link of each pair."""
        sums = (self._members @ vectors).reshape(len(self._user_weights) // 2, 2, vectors.shape[1])
        mixed = (sums + CROSS_DOMAIN_WEIGHT * sums[:, ::-1]).reshape(len(self._user_weights), vectors.shape[1])
        return self._members.T @ (self._user_weights[:, None] * mixed) - self._self_links[:, None] * vectors

    def _fit_spectral(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The leading eigenvalues and eigenvectors of the normalized adjacency matrix, by subspace iteration."""
        scale = self._degrees**-0.5
        basis = self._rng.standard_normal((len(self._tokens), rank + EXTRA_EIGENVECTORS), np.float32)
        for iteration in range(1, POWER_ITERATIONS + 1):
            basis = scale * self._multiply(scale * basis) + 0.2 * basis  # the shift favours positive eigenvalues
            if iteration % 3 == 0:
                basis = np.linalg.qr(basis).Q
        values, rotation = np.linalg.eigh(basis.T @ (scale * self._multiply(scale * basis)))
        padding = max(rank - len(values), 0)
        values, eigenvectors = np.maximum(values[::-1], 0), (basis @ rotation)[:, ::-1]
        return np.pad(values[:rank], (0, padding)), np.pad(eigenvectors[:, :rank], ((0, 0), (0, padding)))

    def _fit_contrastive(self, initial: np.ndarray) -> np.ndarray:
        """InfoNCE on linked pairs. Negatives are sampled by degree, so a dot product estimates a log lift."""
        vectors = functional.normalize(torch.from_numpy(initial))
        moments = torch.zeros(2, *vectors.shape)
        max_steps = max(BASE_MAX_STEPS, self._members.nnz // ENTRIES_PER_STEP)
        step_count = min(PAIRS_PER_ENTRY * self._members.nnz // PAIRS_PER_BATCH + 1, max_steps)
        pairs = self._sample_pairs(step_count * PAIRS_PER_BATCH).reshape(step_count, PAIRS_PER_BATCH, 2)
        for step, batch in enumerate(pairs, 1):
            negatives = self._rng.choice(pairs.ravel(), NEGATIVES_PER_BATCH)
            rows, inverse = map(torch.from_numpy, np.unique(np.append(batch.T, negatives), return_inverse=True))
            parameters = vectors[rows].requires_grad_()
            selected = functional.embedding(inverse, functional.normalize(parameters, eps=0.01))
            anchors, positives, noise = selected.split(PAIRS_PER_BATCH)
            losses = (anchors @ (noise.T / TEMPERATURE)).logsumexp(1) - (anchors * positives).sum(1) / TEMPERATURE
            (gradients,) = torch.autograd.grad(losses.mean(), parameters)
            # Adam on the batch's rows only.
            mean, square = moments[0, rows].lerp_(gradients, 0.1), moments[1, rows].lerp_(gradients.square(), 0.001)
            moments[0, rows], moments[1, rows] = mean, square
            rate = LEARNING_RATE * (1 - (step - 1) / step_count) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            vectors[rows] -= rate * mean / (square.sqrt() + 1e-8)
        return functional.normalize(vectors).numpy()

    def _sample_pairs(self, count: int) -> np.ndarray:
        """[count, 2]: pairs of nodes, in proportion to the weights of their links."""
        starts, nodes = self._members.indptr, self._members.indices
        sizes = np.diff(starts)
        cross_weights = CROSS_DOMAIN_WEIGHT * sizes[np.arange(len(sizes)) ^ 1]
        row_weights = (sizes * (sizes - 1 + cross_weights) * self._user_weights).astype(np.float64)
        rows = self._rng.choice(len(sizes), count, p=row_weights / row_weights.sum())
        is_cross = self._rng.random(count) * (sizes[rows] - 1 + cross_weights[rows]) < cross_weights[rows]
        first_offsets, other_rows = self._rng.integers(sizes[rows]), rows ^ is_cross
        second_offsets = self._rng.integers(sizes[other_rows] - ~is_cross)
        second_offsets += ~is_cross & (second_offsets >= first_offsets)
        return np.column_stack([nodes[starts[rows] + first_offsets], nodes[starts[other_rows] + second_offsets]])


class FittedGraph(NamedTuple):
    embeddings: GraphEmbeddings
    choice: GraphChoice


def fit_graph_embeddings(
    shards: Sequence[EventLog],
    tokens: TokenTable,
    columns: ItemColumns,
    statistics: ItemStatistics,
    choice: GraphChoice | TokenizedCases,
    user_share: float,
    seed: int,
) -> FittedGraph:
    """Given validation events in place of a `choice`, this selects the rank and the number of convolutions on them."""
    token_keys, item_tokens, item_shares = tokens.keys, columns.find_tokens(tokens.vocabulary), statistics.recent_shares
    if isinstance(choice, GraphChoice) and not choice.rank:
        return FittedGraph(_build_empty_embeddings(len(token_keys), item_shares), choice)
    rng, graph = np.random.default_rng(seed), JointGraph(shards, tokens, user_share, seed)
    nodes, is_trip = graph.fit_vectors(), (token_keys >> SPACE_SHIFT == spaces.TRIP)[:, None]
    user_indices = rng.permutation(len((shard := shards[0]).user_ids))[:SAMPLE_USER_COUNT]
    (sample,) = generate_token_batches(shard, tokens.vocabulary, user_indices, TIME_MASK)

    def standardize_items(token_vectors: np.ndarray, item_vectors: np.ndarray) -> np.ndarray:
        """Item vectors whose scores have mean 0 over travel events, like an unknown item's, and deviation 1."""
        centred = item_vectors - (item_shares @ item_vectors) * item_vectors.any(axis=1, keepdims=True)
        users = embed_domains(sample, token_vectors).reshape(-1, token_vectors.shape[1])
        variance = (users.T @ users * (centred.T @ centred)).sum() / max(users.any(axis=1).sum(), 1) / len(centred)
        return (centred / np.sqrt(max(variance, 1e-12))).astype(np.float32)

    def build_vectors(choice: GraphChoice) -> tuple[np.ndarray, np.ndarray]:
        vectors = graph.scatter_vectors(graph.convolve_vectors(nodes.contrastive, choice))
        weights = np.where(is_trip, choice.travel_weight, choice.shopping_weight).astype(np.float32)
        return vectors[:-1] * weights, standardize_items(vectors[:-1], vectors[item_tokens])

    if isinstance(choice, TokenizedCases):
        validation, negatives = choice, rng.choice(len(item_shares), VALIDATION_NEGATIVES, p=item_shares)
        gains = {GraphChoice(0, 0): 0.0}
        for rank, convolution_count in product(RANKS, CONVOLUTION_COUNTS) if len(validation.item_indices) else ():
            token_vectors, item_vectors = build_vectors(GraphChoice(rank, convolution_count, 1, 1))
            user_vectors = embed_domains(validation.tokens, token_vectors)
            (shopping_gain, shopping_weight), (travel_gain, travel_weight) = (
                _select_weight(vectors, item_vectors[validation.item_indices], item_vectors[negatives])
                for vectors in user_vectors.swapaxes(0, 1)
            )
            gain = max(shopping_gain, travel_gain) + min(shopping_gain, travel_gain) / 2  # the domains overlap
            gains[GraphChoice(rank, convolution_count, shopping_weight, travel_weight)] = gain - MIN_GAIN * rank
        choice = max(gains, key=gains.__getitem__)

        if not choice.rank:
            return FittedGraph(_build_empty_embeddings(len(token_keys), item_shares), choice)

    eigenvectors = graph.scatter_vectors(nodes.eigenvectors[:, :SPECTRAL_RANK])
    spectral_tokens = eigenvectors[:-1] * nodes.eigenvalues[:SPECTRAL_RANK] ** SPECTRAL_POWER * ~is_trip
    spectral_tokens /= np.linalg.norm(spectral_tokens, axis=1, keepdims=True) + np.float32(1e-9)
    spectral_items = standardize_items(
        spectral_tokens, eigenvectors[item_tokens] * item_shares[:, None] ** SPECTRAL_BIAS
    )
    token_vectors, item_vectors = build_vectors(choice)
    token_vectors = np.hstack([spectral_tokens * np.float32(SPECTRAL_WEIGHT * choice.shopping_weight), token_vectors])
    item_vectors = np.hstack([spectral_items, item_vectors])
    centroids = fit_k_means(embed_domains(sample, token_vectors).sum(axis=1), PROTOTYPE_COUNT - 1, seed)
    prototypes = np.pad(centroids, ((1, 0), (0, 0)))  # the first is the user with no tokens
    shortlists = _build_shortlists(prototypes, item_vectors, item_shares)
    embeddings = GraphEmbeddings(encode_bfloat16(token_vectors), encode_bfloat16(item_vectors), prototypes, shortlists)
    return FittedGraph(embeddings, choice)


def _build_empty_embeddings(token_count: int, item_shares: np.ndarray) -> GraphEmbeddings:
    """Vectors of rank 0. Their one shortlist holds the items with the largest `item_shares`."""
    shortlist = np.argsort(-item_shares, kind="stable")[: MAX_CANDIDATE_LIMITS[GRAPH]].astype(np.int32)
    return GraphEmbeddings.from_shortlist(token_count, len(item_shares), shortlist)


def _select_weight(user_vectors: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
    """The largest mean log-likelihood that the scores add to popularity, and the weight that gives it."""
    has_vector = user_vectors.any(axis=1)
    if not has_vector.any():
        return 0.0, GraphChoice().shopping_weight
    users = user_vectors[has_vector]
    differences = (users @ negatives.T - (users * positives[has_vector]).sum(axis=1, keepdims=True)).clip(-50, 50)
    return max(
        (-float(np.log(np.exp(weight * differences).mean(axis=1)).sum()) / len(user_vectors), weight)
        for weight in VALIDATION_WEIGHTS
    )


def _build_shortlists(prototypes: np.ndarray, item_vectors: np.ndarray, item_shares: np.ndarray) -> np.ndarray:
    length, log_shares = min(MAX_CANDIDATE_LIMITS[GRAPH], len(item_vectors)), np.log(item_shares).astype(np.float32)
    shortlists = np.empty((len(prototypes), length), np.int32)
    for shortlist, prototype in zip(shortlists, prototypes, strict=True):
        scores = item_vectors @ prototype + log_shares
        top_indices = np.argpartition(-scores, length - 1)[:length]
        shortlist[:] = top_indices[np.argsort(-scores[top_indices], kind="stable")]
    return shortlists
