"""The methods that the experiments compare, behind one interface, each with its hyperparameter grid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from model.algorithms.glohorec.inference import GloHoRec
from offline.training.glohorec import paper
from offline.training.glohorec.biases import SHRINKAGES, compute_hotel_biases
from offline.training.glohorec.choices import build_profile_entries
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.fitting import fit_corpus
from offline.training.glohorec.topics import fit_review_topics

RMSE, PRECISION = "rmse", "precision"
GLOHOREC, BPR = "GloHoRec", "BPR-MF"
HFT_VOCABULARY_SIZE = 500  # Cornac samples each word's topic in Python, so this sets most of HFT's time


class FittedModel(NamedTuple):
    predict_ratings: Callable[[np.ndarray, np.ndarray], np.ndarray] | None  # (users, hotels) -> ratings
    score_hotels: Callable[[int, np.ndarray], np.ndarray] | None  # (user, the hotels of one place) -> scores
    model: Any = None


@dataclass(frozen=True)
class HotelMethod:
    """`fit(corpus, feature_count, **settings)`. Tuning starts from the first value of each setting in `grid`."""

    fit: Callable[..., FittedModel]
    grid: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    tuning_metric: str = RMSE
    has_features: bool = True


def _wrap_rating_predictor(
    predict_ratings: Callable[[np.ndarray, np.ndarray], np.ndarray], model: Any = None
) -> FittedModel:
    return FittedModel(
        predict_ratings,
        lambda user_index, hotel_indices: predict_ratings(np.full(len(hotel_indices), user_index), hotel_indices),
        model,
    )


def _fit_mean(corpus: Corpus, feature_count: int) -> FittedModel:
    return FittedModel(lambda user_indices, hotel_indices: np.full(len(user_indices), corpus.ratings.mean()), None)


def _fit_biases(corpus: Corpus, feature_count: int, hotel_shrinkage: float, user_shrinkage: float) -> FittedModel:
    hotel_biases = compute_hotel_biases(corpus, hotel_shrinkage, user_shrinkage)[-1]
    user_biases = (
        corpus.user_indicator
        @ (corpus.standardized_ratings - hotel_biases[corpus.hotel_indices])
        / (np.diff(corpus.user_starts) + user_shrinkage)
    )
    mean, deviation = corpus.rating_scale[:2]
    return _wrap_rating_predictor(
        lambda user_indices, hotel_indices: mean + deviation * (user_biases[user_indices] + hotel_biases[hotel_indices])
    )


def _fit_popularity(corpus: Corpus, feature_count: int) -> FittedModel:
    review_counts = corpus.hotel_indicator.sum(1)
    return FittedModel(None, lambda user_index, hotel_indices: review_counts[hotel_indices])


def _fit_paper_model(corpus: Corpus, feature_count: int, penalty: float, with_place: bool) -> FittedModel:
    prior = paper.compute_topic_prior(corpus, fit_review_topics(corpus, feature_count), with_place)
    return _wrap_rating_predictor(paper.fit_paper_factors(corpus, prior, penalty).predict_ratings)


def wrap_glohorec(model: GloHoRec, corpus: Corpus) -> FittedModel:
    """Wrap `model` so that it scores as in the worker, from profile entries built from the reviews in `corpus`."""

    @cache
    def get_user_entries() -> list[np.ndarray]:
        return build_profile_entries(corpus, corpus.user_starts[:-1], corpus.user_starts[1:])

    def predict_ratings(user_indices: np.ndarray, hotel_indices: np.ndarray) -> np.ndarray:
        return model.predict_ratings(
            [corpus.user_ids[index] for index in user_indices],
            [corpus.hotels[index].item_id for index in hotel_indices],
        )

    def score_hotels(user_index: int, hotel_indices: np.ndarray) -> np.ndarray:
        return model.item_vectors[hotel_indices] @ model.compute_preferences(
            get_user_entries()[user_index], corpus.hotels[hotel_indices[0]].place
        )

    return FittedModel(predict_ratings, score_hotels, (model, get_user_entries))


def _fit_glohorec(corpus: Corpus, feature_count: int) -> FittedModel:
    return wrap_glohorec(fit_corpus(corpus, feature_count), corpus)


def build_cornac_dataset(corpus: Corpus, vocabulary_size: int = 0) -> Any:
    """`corpus` as a Cornac dataset with the same indices. With `vocabulary_size`, a hotel's text is its reviews."""
    from cornac.data import Dataset, TextModality

    # Cornac's matrix would sum two ratings of one hotel by one user, so only the later is passed.
    latest_indices = list(
        {pair: index for index, pair in enumerate(zip(corpus.user_indices, corpus.hotel_indices, strict=True))}.values()
    )
    user_map, hotel_map = (
        {index: index for index in range(size)} for size in (len(corpus.user_ids), len(corpus.hotels))
    )
    triples = (
        corpus.user_indices[latest_indices],
        corpus.hotel_indices[latest_indices],
        corpus.ratings[latest_indices],
    )
    dataset = Dataset(len(user_map), len(hotel_map), user_map, hotel_map, triples, seed=corpus.seed)
    if vocabulary_size:
        word_counts = corpus.hotel_indicator @ corpus.word_matrix
        texts = [
            " ".join(
                f"w{word}" for word in word_counts.indices[start:end].repeat(word_counts.data[start:end].astype(int))
            )
            for start, end in zip(word_counts.indptr, word_counts.indptr[1:], strict=False)
        ]
        dataset.add_modalities(item_text=TextModality(corpus=texts, max_vocab=vocabulary_size).build())
    return dataset


def fit_hft(dataset: Any, feature_count: int, seed: int, **settings: float) -> FittedModel:
    from cornac.models import HFT

    np.random.seed(seed)  # HFT samples topics from NumPy's global generator
    hft = HFT(k=feature_count, vocab_size=dataset.item_text.vocab.size, seed=seed, verbose=False, **settings)
    hft.fit(dataset)
    return _wrap_factors(hft.alpha + hft.beta_u, hft.beta_i, hft.gamma_u, hft.gamma_i)


def _fit_hft_on_corpus(corpus: Corpus, feature_count: int, **settings: float) -> FittedModel:
    if not corpus.vocabulary:
        return FittedModel(None, None)
    return fit_hft(build_cornac_dataset(corpus, HFT_VOCABULARY_SIZE), feature_count, corpus.seed, **settings)


def _fit_mf(corpus: Corpus, feature_count: int, **settings: float) -> FittedModel:
    from cornac.models import MF

    mf = MF(k=feature_count, seed=corpus.seed, **settings).fit(build_cornac_dataset(corpus))
    return _wrap_factors(mf.global_mean + mf.u_biases, mf.i_biases, mf.u_factors, mf.i_factors)


def _fit_bpr(corpus: Corpus, feature_count: int, **settings: float) -> FittedModel:
    import cornac

    bpr = cornac.models.BPR(k=feature_count, seed=corpus.seed, **settings).fit(build_cornac_dataset(corpus))
    fitted = _wrap_factors(np.zeros(len(bpr.u_factors)), bpr.i_biases, bpr.u_factors, bpr.i_factors)
    return fitted._replace(predict_ratings=None)


def _wrap_factors(
    user_biases: np.ndarray, hotel_biases: np.ndarray, user_factors: np.ndarray, hotel_factors: np.ndarray
) -> FittedModel:
    """Scores from the factors directly, because Cornac predicts only the mean for a user with no training review."""

    def predict_ratings(user_indices: np.ndarray, hotel_indices: np.ndarray) -> np.ndarray:
        return (
            user_biases[user_indices]
            + hotel_biases[hotel_indices]
            + (user_factors[user_indices] * hotel_factors[hotel_indices]).sum(1)
        )

    return _wrap_rating_predictor(predict_ratings, (user_factors, hotel_factors))


_SHRINKAGES = (5.0, *SHRINKAGES)
_PAPER_GRID = {"penalty": (10.0, 3.0, 30.0, 55.0, 100.0, 300.0)}
METHODS = {
    GLOHOREC: HotelMethod(_fit_glohorec),
    "GloHoRec without text": HotelMethod(
        lambda corpus, feature_count: _fit_glohorec(corpus.drop_text(), 0), has_features=False
    ),
    "paper, equation 1": HotelMethod(partial(_fit_paper_model, with_place=False), _PAPER_GRID),
    "paper, equation 2": HotelMethod(partial(_fit_paper_model, with_place=True), _PAPER_GRID),
    "MF": HotelMethod(
        _fit_mf, {"max_iter": (20, 5, 10, 40), "lambda_reg": (0.02, 0.1, 0.3), "learning_rate": (0.01, 0.005, 0.02)}
    ),
    BPR: HotelMethod(
        _fit_bpr,
        {
            "learning_rate": (0.001, 0.003, 0.01, 0.05),
            "lambda_reg": (0.01, 0.001, 0.1, 0.3),
            "max_iter": (100, 30, 300, 1000),
        },
        tuning_metric=PRECISION,
    ),
    # Cornac's HFT does not regularize its biases, so only early stopping prevents overfitting.
    "HFT": HotelMethod(
        _fit_hft_on_corpus,
        {
            "grad_iter": (5, 2, 3, 8, 20),
            "max_iter": (1, 2, 4),
            "l2_reg": (10.0, 0.001, 100.0),
            "lambda_text": (0.1, 0.01),
        },
    ),
    "biases": HotelMethod(
        _fit_biases, {"hotel_shrinkage": _SHRINKAGES, "user_shrinkage": _SHRINKAGES}, has_features=False
    ),
    "mean": HotelMethod(_fit_mean, has_features=False),
    "popularity": HotelMethod(_fit_popularity, has_features=False),
}
