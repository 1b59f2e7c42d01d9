"""The steps of GloHoRec's training, in order."""

from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from model.algorithms.glohorec.inference import GloHoRec, hash_user_ids
from model.errors import UserError
from model.records.record_types import Item, Review
from offline.training.glohorec.biases import fit_biases
from offline.training.glohorec.choices import build_choices
from offline.training.glohorec.claims import compute_claims
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.feature_extraction import compute_hotel_features
from offline.training.glohorec.ranking import fit_ranking
from offline.training.glohorec.ratings import fit_ratings
from offline.training.glohorec.topics import DEFAULT_TOPIC_COUNT, fit_hotel_topics

ProgressCallback = Callable[[str], object]


def ignore_progress(message: str) -> None:
    """A `ProgressCallback` that prints nothing."""


def fit_glohorec(
    reviews: Sequence[Review], items: Sequence[Item], seed: int = 0, on_progress: ProgressCallback = ignore_progress
) -> GloHoRec:
    if not reviews:
        raise UserError("there are no reviews to train GloHoRec on")
    on_progress("Reading reviews")
    return fit_corpus(Corpus.from_reviews(reviews, items, seed), on_progress=on_progress)


# The matrices have few columns: more threads would only spin-wait, and make the summation order machine-dependent.
@threadpool_limits.wrap(1)
def fit_corpus(
    corpus: Corpus, topic_count: int = DEFAULT_TOPIC_COUNT, on_progress: ProgressCallback = ignore_progress
) -> GloHoRec:
    on_progress("Finding topics in reviews")
    topics = fit_hotel_topics(corpus, topic_count)
    on_progress("Fitting hotel ratings")
    biases = fit_biases(corpus)
    fold_features = compute_hotel_features(corpus, topics, biases)
    ratings = fit_ratings(corpus, topics, biases, fold_features)
    on_progress("Fitting hotel rankings")
    choices, contexts = build_choices(corpus, fold_features)
    ranking, validation = fit_ranking(choices, len(contexts))
    user_keys = hash_user_ids(corpus.user_ids)
    order = np.argsort(user_keys)
    return GloHoRec(
        item_ids=[hotel.item_id for hotel in corpus.hotels],
        place_names=corpus.places,
        topic_words=topics.top_words,
        features=fold_features[-1],
        claims=compute_claims(corpus, topics.top_words),
        weights=ranking.weights,
        contexts=contexts,
        revisit_weight=ranking.revisit_weight,
        user_keys=user_keys[order],
        user_factors=ratings.user_factors[np.append(order, -1)],
        hotel_factors=ratings.hotel_factors,
        validation=ratings.validation | validation,
    )
