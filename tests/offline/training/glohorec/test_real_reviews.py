from offline.evaluation.hotels.experiments import tune_settings
from offline.evaluation.hotels.held_out import hold_out_last
from offline.evaluation.hotels.methods import GLOHOREC, METHODS
from offline.training.glohorec.corpus import Corpus


def test_glohorec_on_a_sparse_sample_of_real_reviews_beats_biases_and_popularity(real_review_log):
    """Users' last reviews are excluded: they are the test set of the published results."""
    corpus = Corpus.from_reviews(real_review_log.reviews, real_review_log.catalogue)
    split = hold_out_last(hold_out_last(corpus).train)
    # The baselines are tuned on the reviews that they are evaluated on, which can only favour them.
    glohorec, biases, popularity = (
        split.compute_metrics(METHODS[name].fit(split.train, 16, **tune_settings(METHODS[name], split, 16)))
        for name in (GLOHOREC, "biases", "popularity")
    )
    assert glohorec["rmse"] < biases["rmse"] and glohorec["precision"] > popularity["precision"]
