"""Skip-gram on corpora with planted topics: token `n` belongs to topic `n % topic_count`."""

import numpy as np
import pytest
import torch

from offline.settings import TrainingSettings
from offline.training.embeddings.skipgram import Sentences, train_skip_gram


@pytest.fixture(autouse=True)
def use_one_thread():
    """As `train_model` does."""
    torch.set_num_threads(1)


def train_vectors(ids, starts, token_count, settings):
    return train_skip_gram([Sentences(ids, starts)], token_count, settings)


def generate_corpus(topic_count, tokens_per_topic, sentence_count, length=12, noise=0.0):
    """`(ids, starts, token_count)`. Each sentence has one topic, whose tokens have Zipf frequencies."""
    rng = np.random.default_rng(0)
    shape, frequencies = (sentence_count, length), 1 / np.arange(1, tokens_per_topic + 1)
    ranks = rng.choice(tokens_per_topic, shape, p=frequencies / frequencies.sum())
    sentence_topics = rng.integers(topic_count, size=(sentence_count, 1))
    topics = np.where(rng.random(shape) < noise, rng.integers(topic_count, size=shape), sentence_topics)
    return (
        (ranks * topic_count + topics).ravel(),
        np.arange(sentence_count + 1) * length,
        topic_count * tokens_per_topic,
    )


def compute_neighbour_accuracy(vectors, topic_count):
    """The fraction of tokens whose nearest neighbour has the same topic."""
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    return np.mean(similarities.argmax(axis=1) % topic_count == np.arange(len(vectors)) % topic_count)


@pytest.mark.parametrize("width", [8, 32, 256])
@pytest.mark.slow
def test_nearest_neighbours_share_the_planted_topic(width):
    vectors = train_vectors(*generate_corpus(10, 30, 3_000, noise=0.2), TrainingSettings(width=width))
    assert vectors.shape == (300, width) and vectors.dtype == np.float32
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert compute_neighbour_accuracy(vectors, 10) > 0.95


@pytest.mark.parametrize(("topic_count", "tokens_per_topic"), [(2, 2), (4, 5), (10, 20)])
@pytest.mark.slow
def test_converges_when_each_batch_repeats_every_row(topic_count, tokens_per_topic):
    vectors = train_vectors(*generate_corpus(topic_count, tokens_per_topic, 15_000), TrainingSettings())
    assert np.isfinite(vectors).all()
    assert compute_neighbour_accuracy(vectors, topic_count) == 1


def test_context_stops_at_sentence_boundaries():
    # The topics follow each other in a fixed order, so adjacent ones would be similar if windows crossed sentences.
    ids = np.tile((np.arange(500)[:, None] + [0, 500, 0, 500]).ravel(), 20)
    vectors = train_vectors(ids, np.arange(0, len(ids) + 1, 4), 1_000, TrainingSettings())
    same_topic = (vectors[:500] * vectors[500:]).sum(axis=1).mean()
    adjacent_topic = (vectors[1:500] * vectors[500:-1]).sum(axis=1).mean()
    assert same_topic > 0.9 and adjacent_topic < 0.3  # Not 0: sentences in one block share negative samples.


def test_the_seed_determines_the_result():
    corpus = generate_corpus(10, 30, 500)
    first, repeated, reseeded = (train_vectors(*corpus, TrainingSettings(seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, reseeded)


@pytest.mark.parametrize(
    ("sentences", "expected_nonzero_ids"),
    [
        ([], []),
        ([[], [1], [2]], []),
        ([[3, 3, 3]], []),  # Centring a single vector gives zero.
        ([[0], [], [1, 4], [2]], [1, 4]),
    ],
)
def test_ids_without_context_get_zero_vectors(sentences, expected_nonzero_ids):
    ids = np.array([token for sentence in sentences for token in sentence], np.int64)
    vectors = train_vectors(ids, np.cumsum([0, *map(len, sentences)]), 5, TrainingSettings())
    assert np.isfinite(vectors).all()
    assert np.flatnonzero(vectors.any(axis=1)).tolist() == expected_nonzero_ids
