"""A bundle that stores precomputed data serves exactly as one that derives it, and that data is validated."""

import gc
import json
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from model.artifacts import bundle as bundle_module
from model.artifacts import stored_items
from model.artifacts.bundle import ARRAYS_FILE, DETAILS_FILE, SIMILARITY_INDEX_FILE, Bundle
from model.artifacts.index import AngularIndex, ItemIndex
from model.artifacts.item_columns import EncodedItems
from model.artifacts.manifest import InvalidBundleError
from model.artifacts.stored_items import ItemIds, StoredItems
from model.engine import Engine
from model.profiles.entry_format import TIME_MASK
from model.records.filters import parse_filter
from model.records.record_types import Item, Request
from model.retrieval import similar_items
from model.settings import Rules
from offline.data.event_log import EventLog
from tests.fixtures.bundles import RELEASE_BUNDLE, read_arrays, replace_file, write_arrays


@pytest.fixture
def saved_directory(tmp_path):
    released = Bundle.load(RELEASE_BUNDLE)
    released.save(tmp_path / "saved", released.version)
    return tmp_path / "saved"


def compute_lists(bundle, log):
    engine, items = Engine(bundle, Rules(new_item_share=1)), bundle.items
    engine.catalogue.upsert_items([replace_fields(items[0], price=1), replace_fields(items[1], item_id="new")])
    engine.warm_up()
    rows = log.build_profile_rows(range(len(log.user_ids)), TIME_MASK)
    options = ({}, {"place": items[1].place}, {"filter": {"field": "price", "lt": 90}, "fields": ["title", "price"]})
    lists = [
        engine.recommend(log.user_ids, rows, [Request(user_id, **option) for user_id in log.user_ids])
        for option in options
    ]
    return lists, [engine.find_similar_items(item.item_id) for item in items[:10]]


def test_a_saved_bundle_gives_the_same_lists_and_derives_nothing(saved_directory, monkeypatch):
    monkeypatch.setattr(similar_items, "MAX_EXACT_ITEMS", 5)
    log, released = EventLog.from_directory(RELEASE_BUNDLE.parents[1] / "archive"), Bundle.load(RELEASE_BUNDLE)
    expected = compute_lists(replace(released, items=list(released.items)), log)
    loaded = Bundle.load(saved_directory)
    for owner, name in (
        (AngularIndex, "from_vectors"),
        (ItemIndex, "find_top_items"),
        (EncodedItems, "from_items"),
        (bundle_module, "build_attribute_columns"),
        (bundle_module, "compute_interaction_quantiles"),
    ):
        monkeypatch.delattr(owner, name)
    assert compute_lists(loaded, log) == expected


def test_an_update_changes_only_its_own_engine(saved_directory):
    loaded, is_free = Bundle.load(saved_directory), parse_filter({"field": "price", "eq": 0})
    updated = Engine(loaded, Rules()).catalogue
    updated.upsert_items([replace_fields(loaded.items[0], price=0)])
    assert updated.tables.prices[0] == 0 and updated.attribute_index.match_items(is_free)[0] == 1
    other = Engine(loaded, Rules()).catalogue
    assert other.tables.prices[0] > 0 and not other.attribute_index.match_items(is_free).any()


def test_an_engine_is_freed_without_the_garbage_collector(saved_directory):
    """A worker frees a replaced engine in a background thread, whereas a collection may run in any thread."""
    Engine(Bundle.load(saved_directory), Rules()).warm_up()  # compiling a kernel leaves cycles
    engine = Engine(Bundle.load(saved_directory), Rules())
    engine.warm_up()
    references = list(map(weakref.ref, (engine.bundle, engine.catalogue, engine.catalogue.items)))
    gc.disable()
    try:
        del engine
        assert not any(reference() for reference in references)
    finally:
        gc.enable()


def test_stored_items_equal_their_source():
    items = [Item('é"\n', 1, "", "a", "b", 1, -2.5, 3, False, {"a": [1, {"b": None}]}), Item("7", 4_000_000_000_000)]
    stored = pickle.loads(pickle.dumps(StoredItems.from_items(items)))
    assert list(stored) == stored[:] == [stored[0], stored[-1]] == items


def test_ids_with_the_same_key_are_distinguished(monkeypatch):
    monkeypatch.setattr(stored_items, "hash_item_id", len)
    item_ids = ItemIds(StoredItems.from_items(map(Item, ["a", "cc", "b", "ddd"])))
    assert list(map(item_ids.find_index, ["a", "cc", "b", "ddd", "e", "ffff"])) == [0, 1, 2, 3, None, None]


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("items.text", 0, ord("{")),
        ("items.starts", 1, 2**40),
        ("items.numbers", (0, 0), np.nan),
        *(("items.labels", (0, column), value) for column in range(4) for value in (-2, 1000)),
        ("items.prices", 0, np.nan),
        ("attributes.items", 0, 148),
        ("attributes.starts", 1, -1),
        ("search.shortlists", (0, 0), 148),
        ("search.shortlists", (0, 0), -2),
    ],
)
def test_an_invalid_value_is_refused_by_array_name(saved_directory, name, index, value):
    arrays = read_arrays(saved_directory, ARRAYS_FILE)
    arrays[name][index] = value
    write_arrays(saved_directory, ARRAYS_FILE, arrays)
    with pytest.raises(InvalidBundleError, match=f"damaged: {name}"):
        Bundle.load(saved_directory)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("place_names", [""], "items.labels"), ("attribute_texts", {}, "attributes.starts"), ("topic_names", [1], "str")],
)
def test_metadata_that_contradicts_the_arrays_is_refused(saved_directory, field, value, message):
    details = json.loads((saved_directory / DETAILS_FILE).read_bytes())
    details["precomputed"][field] = value
    replace_file(saved_directory, DETAILS_FILE, json.dumps(details).encode())
    with pytest.raises(InvalidBundleError, match=message):
        Bundle.load(saved_directory)


def test_a_similarity_index_of_other_items_is_refused(saved_directory):
    vectors = np.random.default_rng(0).normal(size=(200, len(Bundle.load(saved_directory).similarity_origin)))
    replace_file(saved_directory, SIMILARITY_INDEX_FILE, AngularIndex.from_vectors(vectors, 1, 0).content)
    with pytest.raises(InvalidBundleError, match=f"{SIMILARITY_INDEX_FILE} has 200 items"):
        Bundle.load(saved_directory)
