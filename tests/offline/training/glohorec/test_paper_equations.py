import numpy as np
import pytest

from model.records.record_types import Item, Review
from offline.training.glohorec.biases import compute_hotel_biases
from offline.training.glohorec.corpus import Corpus, build_indicator_matrix
from offline.training.glohorec.paper import Factors, compute_topic_prior, fit_paper_factors, solve_ridge_by_group
from offline.training.glohorec.topics import fit_review_topics
from tests.fixtures.hotels import make_planted_hotels, make_planted_reviews

USER, BOTH_HOTELS = np.array([0, 0]), np.array([0, 1])


def make_factors(place_factors):
    return Factors(np.array([[1.0, 2]]), np.array([[3.0, 0.5], [0, 1]]), np.array([place_factors]), np.array([0, 0]))


def test_equation_1_sums_over_features():
    assert make_factors([0, 0]).predict_ratings(USER, BOTH_HOTELS).tolist() == [1 * 3 + 2 * 0.5, 2 * 1]


def test_equation_2_adds_the_same_to_every_hotel_of_a_place():
    assert make_factors([0.5, -1]).predict_ratings(USER, BOTH_HOTELS).tolist() == [4 + 0.5 - 2, 2 + 0.5 - 2]


def test_ridge_solves_each_group_independently():
    inputs, targets = np.array([[1.0, 0], [0, 2], [3, 0]]), np.array([4.0, 5, 10])
    solutions = solve_ridge_by_group(build_indicator_matrix(np.array([0, 0, 1]), 3), inputs, targets, penalty=1)
    assert solutions == pytest.approx(np.array([[4 / 2, 10 / 5], [30 / 10, 0], [0, 0]]))


def test_one_iteration_on_one_rating_gives_the_hand_computed_vectors():
    corpus = Corpus.from_reviews([Review("ana", "lido", 5)], [Item("lido", place="Lisbon")])
    fitted = fit_paper_factors(corpus, Factors(*np.ones((3, 1, 1)), np.array([0])), penalty=1, iteration_count=1)
    # Each factor in turn changes by input * error / (input^2 + 1), and the errors are 3, 1.5 and 0.75.
    assert [fitted.places.item(), fitted.hotels.item()] == [2.5, 1.75]
    assert fitted.users.item() == pytest.approx(1 + 4.25 * 0.75 / (4.25**2 + 1))


@pytest.mark.parametrize("with_place", [False, True])
def test_fitting_lowers_the_loss_of_equation_3_at_every_iteration(with_place):
    corpus, penalty = Corpus.from_reviews(make_planted_reviews(60), make_planted_hotels()), 3
    prior = compute_topic_prior(corpus, fit_review_topics(corpus, 4), with_place)

    def compute_loss(factors):
        errors = corpus.ratings - factors.predict_ratings(corpus.user_indices, corpus.hotel_indices)
        offsets = [getattr(factors, name) - getattr(prior, name) for name in ("users", "hotels", "places")]
        return errors @ errors + penalty * sum((offset**2).sum() for offset in offsets)

    fits = [fit_paper_factors(corpus, prior, penalty, iteration_count) for iteration_count in range(5)]
    assert (np.diff([compute_loss(fitted) for fitted in fits]) < 0).all()
    assert fits[-1].places.any() == with_place
    assert prior.predict_ratings(corpus.user_indices, corpus.hotel_indices).mean() == pytest.approx(
        corpus.ratings.mean()
    )


def test_hotel_biases_are_shrunk_and_exclude_the_held_out_fold():
    corpus = Corpus.from_reviews([Review("ana", "lido", 5), Review("bo", "inn", 1)], [])
    biases = compute_hotel_biases(corpus, hotel_shrinkage=3, user_shrinkage=np.inf)
    assert biases[-1, corpus.hotel_indices].tolist() == [1 / 4, -1 / 4]
    assert biases[corpus.folds, corpus.hotel_indices].tolist() == [0, 0]
