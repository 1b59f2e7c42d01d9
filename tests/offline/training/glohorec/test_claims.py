import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from model.algorithms.glohorec.hotel_claims import ABOVE, compute_place_quantiles, select_words
from model.algorithms.glohorec.hotel_features import TOPICS
from offline.training.glohorec.claims import compute_claims
from offline.training.glohorec.corpus import Corpus
from offline.training.glohorec.topics import fit_hotel_topics
from tests.fixtures.hotels import make_planted_hotels, make_planted_reviews


def test_a_capitalized_brand_is_no_top_word_but_still_informs_its_topic():
    reviews = [
        replace(review, text=f"Sauna. {review.text}" + " at the Hyatt" * ("-spa-" in review.item_id))
        for review in make_planted_reviews(200)
    ]
    corpus = Corpus.from_reviews(reviews, make_planted_hotels())
    topics = fit_hotel_topics(corpus)
    words = {word for top_words in topics.top_words for word in top_words}
    assert "sauna" in words and "hyatt" not in words
    assert topics.word_topics[corpus.vocabulary.index("hyatt")].any()


@pytest.mark.parametrize("brand", ["hyatt", "希尔顿"])
def test_an_uncapitalized_brand_is_claimed_only_by_hotels_with_it_in_their_title(brand):
    """Guests of the hotel next door mention the brand too."""
    hotels = [
        replace(hotel, title=brand if hotel.item_id.endswith(("spa-120", "spa-240")) else "Central")
        for hotel in make_planted_hotels()
    ]
    reviews = [
        replace(review, text=f"{review.text} {brand}") if "-spa-" in review.item_id else review
        for review in make_planted_reviews(400)
    ]
    corpus, words = Corpus.from_reviews(reviews, hotels), [brand, "sauna"]
    masks = compute_claims(corpus, [words]).masks[:, ABOVE, TOPICS][:, 0].tolist()
    named = [hotel for hotel, mask in zip(corpus.hotels, masks, strict=True) if brand in select_words(words, mask)]
    assert {hotel.title for hotel in named} == {brand}


@given(
    st.lists(st.tuples(st.just(np.nan) | st.floats(0, 1e9), st.integers(0, 3), st.booleans()), min_size=1, max_size=20),
    st.sampled_from([0.25, 0.5, 0.75]),
)
def test_place_quantiles_equal_numpys(rows, level):
    values, places, is_peer = map(np.array, zip(*rows, strict=True))
    peers = [values[(places == place) & is_peer & ~np.isnan(values)] for place in places]
    expected = [np.quantile(group, level) if len(group) else np.nan for group in peers]
    assert compute_place_quantiles(values, places, level, is_peer) == pytest.approx(expected, nan_ok=True)
