"""Skip-gram with negative sampling (Mikolov et al., 2013), trained on mini-batches with explicit gradients.

The corpus is cut into blocks of consecutive tokens. A block's tokens share their context rows and their negative
samples, so one matrix product scores all its pairs, and each row is read and written once per block, not once per pair.
It runs on the CPU, where `index_add_` is deterministic.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
from torch.nn import functional

from offline.settings import TrainingSettings

WINDOW = 4
NEGATIVES_PER_PAIR = 4
NOISE_EXPONENT = 0.75
SUBSAMPLING_THRESHOLD = 1e-3
LEARNING_RATE, INITIAL_ACCUMULATOR = 1.0, 10.0
# A small corpus gets several epochs. In a large one, a single epoch sees each token often enough.
TARGET_TOKEN_COUNT, MAX_EPOCHS = 1_000_000, 5
BLOCK_SIZE, NEGATIVES_PER_BLOCK = 8, 16
CONTEXT_SIZE = BLOCK_SIZE + 2 * WINDOW
MAX_BLOCKS_PER_BATCH, MIN_BATCHES_PER_EPOCH = 256, 4
NO_SENTENCE = -1  # The sentence index of padding.


class Sentences(NamedTuple):
    """Sentence `n` is `ids[starts[n]:starts[n + 1]]`."""

    ids: np.ndarray
    starts: np.ndarray

    def drop_single_tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids and lengths of the sentences of two or more tokens."""
        lengths = np.diff(self.starts)
        return self.ids.astype(np.int32)[np.repeat(lengths > 1, lengths)], lengths[lengths > 1]


class _EmbeddingTable:
    """Vectors trained by row-wise Adagrad.

    A batch can hit one row thousands of times when the vocabulary is small, and plain SGD on the summed gradient then
    diverges. Here the gradients are summed before they are normalized, so no step is longer than LEARNING_RATE.
    """

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors
        self._accumulators = torch.full((len(vectors), 1), INITIAL_ACCUMULATOR)

    def apply_gradients(self, ids: Tensor, gradients: Tensor) -> None:
        rows, inverse = map(torch.from_numpy, np.unique(ids.numpy().ravel(), return_inverse=True))
        sums = torch.zeros(len(rows), self.vectors.shape[1]).index_add_(0, inverse, gradients.flatten(0, 1))
        accumulators = self._accumulators.index_select(0, rows) + sums.square().sum(1, keepdim=True)
        self._accumulators.index_copy_(0, rows, accumulators)
        self.vectors.index_add_(0, rows, sums.mul_(accumulators.rsqrt_().mul_(-LEARNING_RATE)))


class _Batch(NamedTuple):
    input_ids: Tensor  # [blocks, BLOCK_SIZE]
    output_ids: Tensor  # [blocks, CONTEXT_SIZE + NEGATIVES_PER_BLOCK]: the context, then the negative samples
    pair_weights: Tensor  # [blocks, BLOCK_SIZE, CONTEXT_SIZE]


def train_skip_gram(corpus: Sequence[Sentences], token_count: int, settings: TrainingSettings) -> np.ndarray:
    """Centred unit vectors [token_count, width]. One part of `corpus` is in memory at a time.

    The vector of an id that occurs in no sentence of two or more tokens is zero.
    """
    vectors, counts = np.zeros((token_count, settings.width), np.float32), np.zeros(token_count, np.int64)
    corpus_size = 0
    for sentences in corpus:
        counts += np.bincount(sentences.drop_single_tokens()[0], minlength=token_count)
        corpus_size += len(sentences.ids)
    if not counts.any():
        return vectors
    epoch_count = int(np.clip(TARGET_TOKEN_COUNT // corpus_size, 1, MAX_EPOCHS))
    ratios = SUBSAMPLING_THRESHOLD * counts.sum() / np.maximum(counts, 1)
    keep_probabilities = (np.sqrt(ratios) + ratios).astype(np.float32)
    noise_table = np.repeat(np.arange(token_count, dtype=np.int32), np.rint(counts**NOISE_EXPONENT).astype(int))
    rng = np.random.default_rng(settings.seed)
    inputs = _EmbeddingTable(torch.from_numpy((rng.random(vectors.shape, np.float32) * 2 - 1) / settings.width))
    outputs = _EmbeddingTable(torch.zeros(vectors.shape))
    for _ in range(epoch_count):
        for sentences in corpus:
            for batch in _sample_batches(sentences, keep_probabilities, noise_table, rng):
                _train_batch(inputs, outputs, batch)
    trained = inputs.vectors.numpy()[counts > 0]
    vectors[counts > 0] = functional.normalize(torch.from_numpy(trained - trained.mean(axis=0))).numpy()
    return vectors


def _sample_batches(
    corpus_part: Sentences, keep_probabilities: np.ndarray, noise_table: np.ndarray, rng: np.random.Generator
) -> Iterator[_Batch]:
    """Subsample frequent tokens, cut the rest into blocks, and shuffle the blocks."""
    ids, lengths = corpus_part.drop_single_tokens()
    mask = rng.random(len(ids), np.float32) < keep_probabilities[ids]
    context_ids = _split_blocks(ids[mask], 0)
    context_sentences = _split_blocks(np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[mask], NO_SENTENCE)

    # word2vec draws each token's window from 1..WINDOW. These weights are the expectation of that draw.
    centre = slice(WINDOW, WINDOW + BLOCK_SIZE)
    distances = (torch.arange(CONTEXT_SIZE) - torch.arange(CONTEXT_SIZE)[centre, None]).abs()
    window_weights = (WINDOW + 1 - distances).clamp(min=0) / WINDOW * (distances > 0)

    order = rng.permutation(len(context_ids))
    batch_size = int(np.clip(len(order) // MIN_BATCHES_PER_EPOCH, 1, MAX_BLOCKS_PER_BATCH))
    for start in range(0, len(order), batch_size):
        blocks = order[start : start + batch_size]
        negatives = noise_table[rng.integers(len(noise_table), size=(len(blocks), NEGATIVES_PER_BLOCK))]
        output_ids = torch.from_numpy(np.concatenate([context_ids[blocks], negatives], axis=1, dtype=np.int64))
        sentences = context_sentences[blocks]
        same_sentence = (sentences[:, centre, None] == sentences[:, None]) & (sentences[:, None] != NO_SENTENCE)
        pair_weights = torch.from_numpy(same_sentence.astype(np.float32)) * window_weights
        yield _Batch(output_ids[:, centre], output_ids, pair_weights)


def _split_blocks(values: np.ndarray, padding: int) -> np.ndarray:
    """[blocks, CONTEXT_SIZE]: each block of `values`, with WINDOW values on either side."""
    padded = np.pad(values, (WINDOW, WINDOW + BLOCK_SIZE), constant_values=padding)
    return sliding_window_view(padded, CONTEXT_SIZE)[::BLOCK_SIZE]


def _train_batch(inputs: _EmbeddingTable, outputs: _EmbeddingTable, batch: _Batch) -> None:
    input_vectors = functional.embedding(batch.input_ids, inputs.vectors)
    output_vectors = functional.embedding(batch.output_ids, outputs.vectors)
    # The logistic loss's derivative by a score is sigmoid(score) - label, times the weight of the pair.
    errors = torch.bmm(input_vectors, output_vectors.mT).sigmoid_()
    errors[..., :CONTEXT_SIZE].sub_(1).mul_(batch.pair_weights)
    errors[..., CONTEXT_SIZE:] *= batch.pair_weights.sum(2, keepdim=True) * (NEGATIVES_PER_PAIR / NEGATIVES_PER_BLOCK)
    inputs.apply_gradients(batch.input_ids, torch.bmm(errors, output_vectors))
    outputs.apply_gradients(batch.output_ids, torch.bmm(errors.mT, input_vectors))
