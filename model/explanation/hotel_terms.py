"""Selects a hotel's reason: the largest term of its GloHoRec score whose text is true of the hotel and of the user."""

from typing import NamedTuple

import numpy as np

from model.algorithms.glohorec.hotel_claims import ANY_TOPIC_WORD, WORD_MASK_BITS, compute_price_claims
from model.algorithms.glohorec.hotel_features import BASE_FEATURES, PRICE, UNUSUAL_PRICE
from model.algorithms.glohorec.hotel_reasons import build_term_claims
from model.algorithms.glohorec.inference import GloHoRec
from model.context.catalogue import AVAILABLE, HOTEL_ROW, PLACE, TOPIC, Catalogue, ItemTables
from model.context.workspace import Workspace
from model.kernels.algebra import add_scaled
from model.kernels.hash_table import lookup_index
from model.kernels.jit import jit_function, jit_inline
from model.profiles.entry_format import ENTRY_KINDS, REVIEW, WORD_BITS, WORDS, get_item_key, get_kind
from model.profiles.review_text import MAX_WORDS, hash_word

BASE_FEATURE_COUNT, ALL_WORDS = len(BASE_FEATURES), 2**WORD_MASK_BITS - 1
WORDS_PER_ENTRY, MAX_WORD_ENTRIES = 3, ENTRY_KINDS[WORDS].recent_limit


class HotelReasonState(NamedTuple):
    """A term's reason is true if its hotel's claim and its user's claim have a bit in common."""

    hotel_claims: np.ndarray  # uint8[hotels, terms]
    word_hashes: np.ndarray  # int64[topics, words]; -1 pads a topic with fewer words
    # Scratch buffers for one list.
    user_claims: np.ndarray  # uint8[terms]
    mean_vector: np.ndarray  # float32[terms], of the candidate hotels


class LiveHotelClaims:
    """Keeps a model's claims consistent with the prices, places and availability in `catalogue`."""

    def __init__(self, model: GloHoRec | None, catalogue: Catalogue) -> None:
        self._model, self._catalogue, self._revision = model, catalogue, -1
        self._hotel_topics = np.zeros(0, np.int32)
        self._trained_places = np.array(
            [catalogue.places.find_code(name) for name in (model.place_names if model else ())]
        )
        hotel_count, term_count = model.item_vectors.shape if model else (0, 0)
        topic_words = model.topic_words if model else []
        word_hashes = np.full((len(topic_words), max(map(len, topic_words), default=0)), -1, np.int64)
        for hashes, words in zip(word_hashes, topic_words, strict=True):
            hashes[: len(words)] = [hash_word(word) for word in words]
        self._state = HotelReasonState(
            np.zeros((hotel_count, term_count), np.uint8),
            word_hashes,
            np.full(term_count, ALL_WORDS, np.uint8),
            np.zeros(term_count, np.float32),
        )

    def get_state(self) -> HotelReasonState:
        if self._model and self._revision != self._catalogue.revision:
            self._update_claims(self._model, self._find_outdated_items())
            self._revision = self._catalogue.revision
        return self._state

    def _find_outdated_items(self) -> np.ndarray:
        """Claims compare a hotel with its place, so these are all items of the places that have changed."""
        catalogue, tables = self._catalogue, self._catalogue.tables
        labels = tables.labels[: len(catalogue.items)]
        if catalogue.topic_revision > self._revision:
            previous_topics, self._hotel_topics = (
                self._hotel_topics,
                np.unique(labels[labels[:, HOTEL_ROW] >= 0, TOPIC]),
            )
            if not np.array_equal(previous_topics, self._hotel_topics):
                return np.arange(len(labels))
        pools = [
            tables.pools[tables.pool_starts[place] : tables.pool_starts[place + 1]]
            if place
            else np.flatnonzero(labels[:, PLACE] == 0)
            for place in np.flatnonzero(catalogue.place_revisions > self._revision).tolist()
        ]
        return np.concatenate([np.zeros(0, np.int64), *pools])

    def _update_claims(self, model: GloHoRec, item_indices: np.ndarray) -> None:
        tables = self._catalogue.tables
        trained_hotels = item_indices[tables.labels[item_indices, HOTEL_ROW] >= 0]
        if not len(trained_hotels):
            return
        new_items = item_indices[item_indices >= tables.trained_item_count]
        peers = np.concatenate(
            [trained_hotels, new_items[np.isin(tables.labels[new_items, TOPIC], self._hotel_topics)]]
        )
        prices, labels = tables.prices[peers], tables.labels[peers]
        known_prices = np.where((prices > 0) & (prices < np.inf), prices, np.nan)
        price_claims = compute_price_claims(known_prices, labels[:, PLACE], labels[:, AVAILABLE] != 0)

        # Claims from reviews compare a hotel with the place that it had in training.
        hotel_indices, places = labels[: len(trained_hotels), HOTEL_ROW], labels[: len(trained_hotels), PLACE]
        place_indices = model.features.place_indices[hotel_indices]
        is_unmoved = places == self._trained_places[place_indices]
        masks = model.claims.masks[hotel_indices] * is_unmoved[:, None, None]
        masks[:, :, PRICE : UNUSUAL_PRICE + 1] = price_claims[: len(trained_hotels)]
        is_in_popular_place = model.claims.is_place_popular[place_indices] & is_unmoved
        self._state.hotel_claims[hotel_indices] = build_term_claims(masks, is_in_popular_place)


@jit_inline
def _find_stay_claims(
    entries: np.ndarray, items: ItemTables, state: HotelReasonState, first_term: int, claims: np.ndarray
) -> None:
    """A base feature fits a user's past stays if its claim holds for most of the hotels that they reviewed."""
    review_count = 0
    claims[:BASE_FEATURE_COUNT] = 0
    for index in range(len(entries)):
        if get_kind(entries[index, 0]) == REVIEW:
            review_count += 1
            item_index = lookup_index(items.index_by_key, get_item_key(entries[index, 1]))
            hotel_index = items.labels[item_index, HOTEL_ROW] if item_index >= 0 else -1
            for feature in range(BASE_FEATURE_COUNT if hotel_index >= 0 else 0):
                claims[feature] += state.hotel_claims[hotel_index, first_term + feature] != 0
    for feature in range(BASE_FEATURE_COUNT):
        claims[feature] = 2 * claims[feature] > review_count


@jit_inline
def _find_word_claims(entries: np.ndarray, word_hashes: np.ndarray, written: np.ndarray, unwritten: np.ndarray) -> None:
    """Per topic, the words that the user wrote, and whether they are known to have written none."""
    entry_count = review_entry_count = 0
    is_truncated = False
    written[:] = 0
    for index in range(len(entries)):
        if get_kind(entries[index, 0]) == WORDS:
            is_same_review = entry_count > 0 and entries[index, 0] == entries[index - 1, 0]
            entry_count, review_entry_count = entry_count + 1, review_entry_count * is_same_review + 1
            is_truncated |= entry_count == MAX_WORD_ENTRIES or review_entry_count * WORDS_PER_ENTRY >= MAX_WORDS
            for offset in range(WORDS_PER_ENTRY):
                word_hash = entries[index, 1] >> (offset * WORD_BITS) & (2**WORD_BITS - 1)
                for topic in range(len(word_hashes)):
                    for bit in range(word_hashes.shape[1]):
                        if word_hashes[topic, bit] == word_hash:
                            written[topic] |= ANY_TOPIC_WORD | 1 << min(bit, WORD_MASK_BITS)
    for topic in range(len(written)):
        unwritten[topic] = ALL_WORDS * (entry_count > 0 and not is_truncated and not written[topic])


@jit_function
def prepare_hotel_reasons(
    entries: np.ndarray,
    candidate_count: int,
    items: ItemTables,
    hotel_vectors: np.ndarray,
    workspace: Workspace,
    state: HotelReasonState,
) -> None:
    """Fill the scratch buffers of `state` for the user with these `entries` and the candidates in `workspace`."""
    if not len(state.mean_vector):
        return
    state.mean_vector[:] = 0
    hotel_count = 0
    for slot in range(candidate_count):
        hotel_index = items.labels[workspace.item_by_slot[slot], HOTEL_ROW]
        if hotel_index >= 0:
            hotel_count += 1
            add_scaled(state.mean_vector, 1.0, hotel_vectors[hotel_index])
    for term in range(len(state.mean_vector)):
        state.mean_vector[term] /= max(hotel_count, 1)

    # The personal terms are the second and fourth blocks; see `build_preference_terms`.
    width = len(state.user_claims) // 4
    above, below = state.user_claims[width : 2 * width], state.user_claims[3 * width : 4 * width]
    _find_stay_claims(entries, items, state, width, above)
    _find_stay_claims(entries, items, state, 3 * width, below)
    _find_word_claims(entries, state.word_hashes, above[BASE_FEATURE_COUNT:], below[BASE_FEATURE_COUNT:])


@jit_inline
def get_hotel_reason(state: HotelReasonState, hotel_index: int, term: int) -> int:
    """The index in `GloHoRec.reasons` of this term's text, or -1 if it would be false."""
    claim = state.hotel_claims[hotel_index, term]
    return term << WORD_MASK_BITS | claim & ALL_WORDS if claim & state.user_claims[term] else -1
