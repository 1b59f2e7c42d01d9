"""Topics of review text, by tomotopy's LDA."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import tomotopy
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from offline.training.glohorec.corpus import Corpus, build_indicator_matrix
from offline.training.glohorec.names import is_proper_noun

DEFAULT_TOPIC_COUNT = 16
TOPIC_VOCABULARY_SIZE = 800
MAX_TOP_WORDS, MAX_TOP_WORD_CANDIDATES = 10, 40
MAX_TOKENS = 350_000  # a larger corpus is subsampled: a few topics converge on much less
GIBBS_ITERATION_COUNT = 100
MIN_WORDS_PER_TOPIC = 6  # a small vocabulary gets fewer topics
MIN_HOTELS_PER_TOPIC = 10  # for hotels to be used as documents
# A word is local if one place has more than this share of its occurrences, and this lift over its share of all text.
LOCAL_SHARE, LOCAL_LIFT = 0.4, 3
# A word is a complaint if its reviews' mean standardized rating, shrunk by this pseudo-count, is below the threshold.
COMPLAINT_THRESHOLD, COMPLAINT_PRIOR_COUNT = -0.4, 10
DUPLICATE_TOPIC_SIMILARITY = 0.7  # the cosine above which two topics are merged
PRIOR_TEXT_LENGTH = 200  # a pseudo-count of words with the global distribution, added to a hotel's or a place's own


@dataclass(frozen=True)
class Topics:
    word_topics: np.ndarray  # float32[vocabulary, topics]: P(topic | word), or zeros for an excluded word
    top_words: list[list[str]]  # each topic's most characteristic words; empty if they are all names


def fit_review_topics(corpus: Corpus, topic_count: int) -> Topics:
    """The paper's section 3.1: each review is a document."""
    return _fit_lda(corpus, corpus.word_matrix, topic_count)


def fit_hotel_topics(corpus: Corpus, topic_count: int = DEFAULT_TOPIC_COUNT) -> Topics:
    """Topics that discriminate between the hotels of a place, and have the same meaning in every place.

    On raw reviews, LDA finds topics of place names and of the narrative of a stay. So local words are dropped, and a
    hotel's document is its word counts in excess of those expected from the other hotels of its place. Complaint words
    are dropped too: "the sauna was broken" then indicates an interest in saunas, and "broken" recommends no hotel.
    """
    hotel_counts = sparse.csr_array(corpus.hotel_indicator @ corpus.word_matrix)
    place_counts = (corpus.place_indicator @ hotel_counts).toarray()
    frequencies, hotel_lengths, place_lengths = place_counts.sum(0), hotel_counts.sum(1), place_counts.sum(1)
    shares, expected_shares = place_counts / np.maximum(frequencies, 1), place_lengths / max(frequencies.sum(), 1)
    is_eligible = ~((shares > LOCAL_SHARE) & (shares > LOCAL_LIFT * expected_shares[:, None])).any(0)
    word_ratings = corpus.standardized_ratings @ corpus.word_matrix / (frequencies + COMPLAINT_PRIOR_COUNT)
    is_eligible &= word_ratings > COMPLAINT_THRESHOLD
    if np.count_nonzero(hotel_lengths) < MIN_HOTELS_PER_TOPIC * topic_count:
        return _fit_lda(corpus, sparse.csr_array(corpus.word_matrix * is_eligible), topic_count)

    observed = hotel_counts.tocoo()
    places, lengths, words = corpus.place_indices[observed.row], hotel_lengths[observed.row], observed.col
    prior_counts = PRIOR_TEXT_LENGTH * frequencies[words] / frequencies.sum()
    other_hotel_counts = place_counts[places, words] - observed.data + prior_counts
    expected = lengths * other_hotel_counts / (place_lengths[places] - lengths + PRIOR_TEXT_LENGTH)
    excess = np.maximum(observed.data - expected, 0)
    # Only the excess beyond a count's Poisson standard deviation shows that a word discriminates between hotels.
    word_scores = is_eligible * np.bincount(words, np.maximum(excess - np.sqrt(observed.data), 0), len(frequencies))
    is_selected = np.zeros(len(frequencies), bool)
    is_selected[np.argsort(-word_scores / (frequencies + 1) ** 0.25, kind="stable")[:TOPIC_VOCABULARY_SIZE]] = True
    excess *= (is_selected & is_eligible)[words]
    return _fit_lda(corpus, sparse.csr_array((excess.round(), observed.coords), shape=hotel_counts.shape), topic_count)


def _fit_lda(corpus: Corpus, documents: sparse.csr_array, topic_count: int) -> Topics:
    is_sampled = np.random.default_rng(corpus.seed).random(documents.shape[0]) * documents.sum() < MAX_TOKENS
    documents = documents[np.flatnonzero(is_sampled)]
    topic_count = min(topic_count, int(np.count_nonzero(documents.sum(0))) // MIN_WORDS_PER_TOPIC)
    if topic_count < 2:
        return Topics(np.zeros((len(corpus.vocabulary), 0), np.float32), [])
    vocabulary = np.array(corpus.vocabulary, object)
    lda = tomotopy.LDAModel(k=topic_count, alpha=0.1, eta=0.02, seed=corpus.seed)
    for start, end in zip(documents.indptr, documents.indptr[1:], strict=False):
        lda.add_doc(vocabulary[documents.indices[start:end]].repeat(documents.data[start:end].astype(int)).tolist())
    lda.train(GIBBS_ITERATION_COUNT, workers=1)  # more workers would make the result nondeterministic

    index_by_word = {word: index for index, word in enumerate(corpus.vocabulary)}
    joint_counts = np.zeros((len(vocabulary), topic_count), np.float32)
    distributions = np.array([lda.get_topic_word_dist(topic) for topic in range(topic_count)])
    joint_counts[[index_by_word[word] for word in lda.used_vocabs]] = distributions.T * lda.get_count_by_topics()
    joint_counts = _merge_duplicate_topics(joint_counts[:, joint_counts.sum(0) > 0])
    word_topics = joint_counts / np.maximum(joint_counts.sum(1, keepdims=True), 1e-9)
    top_words = [_select_top_words(corpus, *columns) for columns in zip(joint_counts.T, word_topics.T, strict=True)]
    return Topics(word_topics, top_words)


def _select_top_words(corpus: Corpus, counts: np.ndarray, probabilities: np.ndarray) -> list[str]:
    """The words that are frequent in one topic and rare outside it. They describe hotels, so none is a name."""
    order = np.argsort(-counts * probabilities, kind="stable")[:MAX_TOP_WORD_CANDIDATES]
    candidates = order[counts[order] >= counts[order[0]] / 50].tolist()
    # Two ASCII letters are a fragment, such as the "th" of "5th", or a foreign function word.
    candidates = [index for index in candidates if len(corpus.vocabulary[index].encode()) > 2]
    words = (corpus.vocabulary[index] for index in candidates if not is_proper_noun(corpus, index))
    return list(islice(words, MAX_TOP_WORDS))


def _merge_duplicate_topics(joint_counts: np.ndarray) -> np.ndarray:
    """If `topic_count` exceeds the number of subjects in the text, LDA finds some subjects twice."""
    unit_vectors = joint_counts / np.linalg.norm(joint_counts, axis=0)
    component_count, components = connected_components(unit_vectors.T @ unit_vectors > DUPLICATE_TOPIC_SIMILARITY)
    return joint_counts @ build_indicator_matrix(components, component_count).T
