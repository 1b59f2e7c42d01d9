import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from model.artifacts.bundle import ARRAYS_FILE, DETAILS_FILE, INDEX_FILE, Bundle
from model.artifacts.index import ItemIndex
from model.artifacts.manifest import MANIFEST_FILE, InvalidBundleError
from model.engine import Engine
from model.profiles import entry_format
from model.records.record_types import Item, Request
from model.settings import Rules
from offline.training.calibration import calibrate_index
from tests.fixtures.bundles import edit_manifest, replace_file


@pytest.fixture
def bundle_directory(bundle, tmp_path):
    bundle.save(tmp_path / "v1", bundle.version)
    return tmp_path / "v1"


def get_recommendations(bundle, log):
    return Engine(bundle, Rules()).recommend(
        log.user_ids[:50], log.build_profile_rows(range(50), entry_format.TIME_MASK)
    )


def test_a_loaded_model_needs_nothing_else_to_give_the_same_lists(bundle, bundle_directory, log):
    """Cornac 351. Its own files may also be deleted or truncated: Annoy 335."""
    loaded = Bundle.load(bundle_directory)
    (bundle_directory / INDEX_FILE).write_bytes(b"")
    shutil.rmtree(bundle_directory)
    assert loaded.items == bundle.items and get_recommendations(loaded, log) == get_recommendations(bundle, log)


@pytest.mark.parametrize("name", [ARRAYS_FILE, DETAILS_FILE, INDEX_FILE, MANIFEST_FILE])
def test_a_truncated_or_missing_file_is_refused(bundle_directory, name):
    (bundle_directory / name).write_bytes((bundle_directory / name).read_bytes()[:-100])
    with pytest.raises(InvalidBundleError, match=name):
        Bundle.load(bundle_directory)
    (bundle_directory / name).unlink()
    with pytest.raises(InvalidBundleError, match=name):
        Bundle.load(bundle_directory)


@pytest.mark.parametrize("extra_width, cause", [(0, "has recall"), (8, "damaged")])
def test_a_broken_index_is_refused_even_with_a_valid_checksum(bundle, bundle_directory, extra_width, cause):
    """Annoy 682 and 394."""
    vectors = np.random.default_rng(0).normal(size=(len(bundle.items), bundle.width + extra_width))
    replace_file(bundle_directory, INDEX_FILE, ItemIndex.from_vectors(vectors, 0).content)
    with pytest.raises(InvalidBundleError, match=cause):
        Bundle.load(bundle_directory)


def test_a_bundle_stored_in_format_1_loads_completely():
    """Users keep such bundles, so never regenerate this fixture. It was trained on 12 synthetic users."""
    stored = Bundle.load(Path(__file__).with_name("bundle-format-1"))
    assert stored.items[0] == Item("i1", 1_700_000_000, "Hotel 1", "hotel", "Zürich", 47.1, 5, 51, None, {"stars": 1})
    assert list(stored.category_names.values()) == ["ski gear"]
    (recommendation,) = Engine(stored, Rules()).recommend(
        ["u"], [None], [Request("u", ts=1_700_000_000, place="Paris")]
    )
    assert sorted(pick.item_id for pick in recommendation.items) == ["i0", "i2", "i4", "i6"]
    assert 2 < stored.hotel_model.predict_ratings(["u0"], ["i1"])[0] < 5


def test_a_newer_format_is_refused(bundle_directory):
    edit_manifest(bundle_directory, format=3)
    with pytest.raises(InvalidBundleError, match="format 3"):
        Bundle.load(bundle_directory)


def test_calibration_reaches_the_target_recall_on_held_out_queries():
    rng = np.random.default_rng(0)
    items = (rng.normal(size=(5000, 32)) * rng.lognormal(0, 0.3, (5000, 1))).astype(np.float32)
    calibration_queries, held_out_queries = rng.normal(size=(2, 100, 32)).astype(np.float32)
    index = ItemIndex.from_vectors(items, 0)
    assert index.measure_recall(held_out_queries, items) < 0.95
    calibrate_index(index, calibration_queries, items)
    assert index.measure_recall(held_out_queries, items) >= 0.95


def test_serving_never_imports_a_training_library(models_dir):
    program = f"""
import pathlib, sys
from model.engine import Engine
from model.artifacts.registry import Registry
from model.settings import Rules
assert Engine(Registry(pathlib.Path({str(models_dir)!r})).load_live_bundle(), Rules()).recommend(["u"], [None])[0].items
assert not {{"torch", "sklearn", "polars"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
