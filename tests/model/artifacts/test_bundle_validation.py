"""A bundle with valid checksums and invalid content is refused at load, before a kernel or Annoy reads it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from model.artifacts.bundle import ARRAYS_FILE, DETAILS_FILE, HOTELS_FILE, INDEX_FILE, Bundle
from model.artifacts.manifest import InvalidBundleError
from model.engine import Engine
from model.profiles import entry_format
from model.records.record_types import Item, Request
from model.settings import Rules
from offline.data.event_log import EventLog
from tests.fixtures.bundles import RELEASE_BUNDLE, edit_manifest, read_arrays, replace_file, write_arrays

NODE_WORDS = 12  # of the release bundle's index: a count, two children and a vector of width 8 + 1
CORRUPTION_COUNT = 600


def make_element_setter(index, value):
    def corrupt(array):
        array[index] = value
        return array

    return corrupt


@pytest.mark.parametrize(
    ("file_name", "name", "corrupt"),
    [
        (ARRAYS_FILE, "evidence.by_token.items", make_element_setter(0, 148)),
        (ARRAYS_FILE, "evidence.by_cluster.items", make_element_setter(0, -1)),
        (ARRAYS_FILE, "evidence.by_token.starts", make_element_setter(5, 2**40)),
        (ARRAYS_FILE, "evidence.by_cluster.starts", lambda starts: starts + 1),
        (ARRAYS_FILE, "evidence.by_token.lifts", make_element_setter(0, np.nan)),
        (ARRAYS_FILE, "vocabulary.table", make_element_setter((slice(None), 0), 1)),  # a lookup would never end
        (ARRAYS_FILE, "vocabulary.table", lambda table: table[:-1]),
        (ARRAYS_FILE, "vocabulary.table", make_element_setter((0, 1), 587)),
        (ARRAYS_FILE, "lhrm.attribute_keys", lambda keys: keys[::-1]),
        (ARRAYS_FILE, "search.breadths", make_element_setter(1, 2**33)),
        (ARRAYS_FILE, "search.search_k", make_element_setter((), 2**31)),
        (ARRAYS_FILE, "chosen", make_element_setter((), 149)),
        (ARRAYS_FILE, "item_signals", make_element_setter((3, 3), np.nan)),
        (HOTELS_FILE, "place_of", make_element_setter(0, 7)),
        (HOTELS_FILE, "hotel_keys", lambda keys: keys[::-1]),
        (HOTELS_FILE, "rating_scale", make_element_setter(1, 0)),
        (HOTELS_FILE, "weights", make_element_setter((0, 0, 0), np.inf)),
    ],
)
def test_an_invalid_value_is_refused_by_array_name(release_bundle_directory, file_name, name, corrupt):
    arrays = read_arrays(release_bundle_directory, file_name)
    write_arrays(release_bundle_directory, file_name, arrays | {name: corrupt(arrays[name])})
    with pytest.raises(InvalidBundleError, match=f"damaged: {name}"):
        Bundle.load(release_bundle_directory)


@pytest.mark.parametrize("file_name", [ARRAYS_FILE, HOTELS_FILE])
def test_every_array_is_checked_for_dtype_and_rank(release_bundle_directory, tmp_path, file_name):
    Bundle.load(release_bundle_directory).save(directory := tmp_path / "current", "current")
    arrays = read_arrays(directory, file_name)
    for name, array in arrays.items():
        for corrupted in (np.zeros(array.shape, np.int16), array[None]):
            write_arrays(directory, file_name, arrays | {name: corrupted})
            with pytest.raises(InvalidBundleError, match=f"damaged: {name} has"):
                Bundle.load(directory)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda details: details["items"].pop(), "item_vectors has shape"),
        (lambda details: details["items"][1].__setitem__(0, details["items"][0][0]), "more than once"),
        (lambda details: details["hotels"]["item_ids"].append("extra"), "hotel_keys has shape"),
        (lambda details: details["hotels"]["topic_words"].pop(), "hotels has shape"),
        (lambda details: details["hotels"]["topic_words"][0].append(7), "topic_words"),
        (lambda details: details["hotels"]["contexts"].update(extra=99), "contexts: 99"),
        (lambda details: details["hotels"].update(revisit=None), "revisit"),
    ],
)
def test_details_that_contradict_the_arrays_are_refused(release_bundle_directory, corrupt, message):
    corrupt(details := json.loads((release_bundle_directory / DETAILS_FILE).read_bytes()))
    replace_file(release_bundle_directory, DETAILS_FILE, json.dumps(details).encode())
    with pytest.raises(InvalidBundleError, match=message):
        Bundle.load(release_bundle_directory)


@pytest.mark.parametrize("trained_until", [-1, 2**70])
def test_a_watermark_outside_the_timestamp_range_is_refused(release_bundle_directory, trained_until):
    edit_manifest(release_bundle_directory, trained_until=trained_until)
    with pytest.raises(InvalidBundleError, match="trained_until"):
        Bundle.load(release_bundle_directory)


@pytest.mark.parametrize(("rows", "mask"), [(slice(1, None), 1), (slice(None), 255)], ids=["shape", "range"])
def test_invalid_hotel_claims_are_refused(release_bundle_directory, rows, mask):
    arrays = Bundle.load(release_bundle_directory).hotel_model.to_arrays()
    arrays["claim_masks"] = np.full_like(arrays["claim_masks"][rows], mask)
    write_arrays(release_bundle_directory, HOTELS_FILE, arrays)
    with pytest.raises(InvalidBundleError, match="claim_masks"):
        Bundle.load(release_bundle_directory)


def read_nodes(directory):
    return np.fromfile(directory / INDEX_FILE, np.int32).reshape(-1, NODE_WORDS)


@pytest.mark.parametrize("fault", ["cycle", "child out of range", "leaf out of range", "negative count"])
def test_an_index_with_an_invalid_tree_is_refused(release_bundle_directory, fault):
    nodes = read_nodes(release_bundle_directory)
    root, leaf = len(nodes) - 1, np.flatnonzero((nodes[:, 0] > 1) & (nodes[:, 0] < NODE_WORDS))[0]
    edits = {
        "cycle": (root, slice(1, 3), root),
        "child out of range": (root, 1, 2**30),
        "leaf out of range": (leaf, 1, 2**30),
        "negative count": (leaf, 0, -5),
    }
    node, word, value = edits[fault]
    nodes[node, word] = value
    replace_file(release_bundle_directory, INDEX_FILE, nodes.tobytes())
    with pytest.raises(InvalidBundleError, match="damaged: the index"):
        Bundle.load(release_bundle_directory)


def corrupt_randomly(array, rng):
    if array.ndim and rng.random() < 0.3:
        axis = rng.integers(array.ndim)
        size = rng.choice([0, 1, array.shape[axis] - 1, array.shape[axis] + 1])
        return array.take(np.arange(size), axis, mode="wrap")
    limits = np.finfo(np.float32) if array.dtype.kind == "f" else np.iinfo(f"i{array.itemsize}")
    value = rng.choice(np.array([limits.min, limits.max, -1, 0, 1, 100]).astype(array.dtype))
    array = array.copy()
    array.flat[rng.integers(array.size, size=rng.choice([1, 10, 10 * array.size]))] = value
    return array


def check_engine(bundle, log):
    engine = Engine(bundle, Rules(k=5, new_item_share=1))
    engine.catalogue.upsert_items([Item("new", topic="beach", place="Berlin", price=80)])
    user_ids, rows = log.user_ids, log.build_profile_rows(range(len(log.user_ids)), entry_format.TIME_MASK)
    for place in (None, "Berlin"):
        requests = [Request(user_id, ts=log.watermark, place=place, trip_type="family") for user_id in user_ids]
        for recommendation in engine.recommend(user_ids, rows, requests):
            assert len({pick.item_id for pick in recommendation.items}) == 5
            assert all(
                engine.catalogue.find_item(pick.item_id) and abs(pick.score) <= 1e4 for pick in recommendation.items
            )
    assert len(bundle.hotel_model.predict_ratings(user_ids, bundle.hotel_model.item_ids[: len(user_ids)])) == len(
        user_ids
    )


def load_corrupted_bundles(directory):
    """Prints each corruption before it loads it, then `refused` or `served`."""
    rng, log = np.random.default_rng(0), EventLog.from_directory(RELEASE_BUNDLE.parents[1] / "archive")
    stored = {file_name: read_arrays(directory, file_name) for file_name in (ARRAYS_FILE, HOTELS_FILE)}
    targets = [(file_name, name) for file_name, arrays in stored.items() for name in sorted(arrays)]
    targets += [(INDEX_FILE, "nodes")] * 10
    for target in rng.integers(len(targets), size=CORRUPTION_COUNT):
        file_name, name = targets[target]
        print(file_name, name, end=" ", flush=True)
        if file_name == INDEX_FILE:
            replace_file(directory, INDEX_FILE, corrupt_randomly(read_nodes(directory), rng).tobytes())
        else:
            arrays = stored[file_name]
            write_arrays(directory, file_name, arrays | {name: corrupt_randomly(arrays[name], rng)})
        try:
            bundle = Bundle.load(directory)
        except InvalidBundleError:
            print("refused")
        else:
            check_engine(bundle, log)
            print("served")
        shutil.copytree(RELEASE_BUNDLE, directory, dirs_exist_ok=True)


@pytest.mark.slow
def test_any_corrupted_array_is_refused_or_gives_a_working_engine(release_bundle_directory):
    """In a subprocess, so that a segmentation fault fails only this test."""
    program = (
        "import pathlib, sys; from tests.model.artifacts.test_bundle_validation import load_corrupted_bundles;"
        "load_corrupted_bundles(pathlib.Path(sys.argv[1]))"
    )
    command = [sys.executable, "-W", "ignore::RuntimeWarning", "-c", program, release_bundle_directory]
    result = subprocess.run(command, cwd=RELEASE_BUNDLE.parents[3], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{result.stdout.splitlines()[-1:]}\n{result.stderr}"
    assert min(result.stdout.count("refused"), result.stdout.count("served")) > CORRUPTION_COUNT // 10
