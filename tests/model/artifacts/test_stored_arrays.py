"""Stored array names and feature columns are independent of Python names."""

import json

import numpy as np
import pytest

from model.artifacts.bundle import ARRAYS_FILE, DETAILS_FILE, HOTELS_FILE, Bundle
from model.artifacts.feature_schema import get_feature_names
from model.artifacts.manifest import InvalidBundleError
from model.artifacts.migration import FORMAT_1_FEATURES
from tests.fixtures.bundles import RELEASE_BUNDLE, edit_manifest, read_arrays, write_arrays


@pytest.fixture
def saved_directory(tmp_path):
    Bundle.load(RELEASE_BUNDLE).save(tmp_path / "saved", "saved")
    return tmp_path / "saved"


def test_a_saved_bundle_has_the_names_of_the_release(saved_directory):
    for file_name in (ARRAYS_FILE, HOTELS_FILE):
        assert read_arrays(RELEASE_BUNDLE, file_name).keys() <= read_arrays(saved_directory, file_name).keys()
    saved, released = (json.loads((path / DETAILS_FILE).read_text()) for path in (saved_directory, RELEASE_BUNDLE))
    assert (saved["hotels"], saved["category_names"]) == (released["hotels"], released["category_names"])
    assert json.loads((saved_directory / "manifest.json").read_text())["features"] == get_feature_names()


def test_the_schema_keeps_every_feature_of_format_1_in_its_group_and_order():
    for group, names in FORMAT_1_FEATURES.items():
        assert [name for name in get_feature_names()[group] if name in names] == names


def test_weights_follow_their_names_and_a_missing_feature_has_weight_zero(saved_directory):
    expected, features, arrays = (
        Bundle.load(saved_directory),
        get_feature_names(),
        read_arrays(saved_directory, ARRAYS_FILE),
    )
    pair_count, kept_columns = len(features["pair"]), list(range(len(features["pair"]) - 1, 0, -1))
    for name in ("blend.linear", "blend.hidden"):
        arrays[name] = np.concatenate([arrays[name][..., kept_columns], arrays[name][..., pair_count:]], axis=-1)
    write_arrays(saved_directory, ARRAYS_FILE, arrays)
    edit_manifest(saved_directory, features=features | {"pair": [features["pair"][column] for column in kept_columns]})
    actual = Bundle.load(saved_directory)
    assert np.array_equal(actual.scorer_weights.hidden[..., 1:], expected.scorer_weights.hidden[..., 1:])
    assert expected.scorer_weights.linear[:, 0].all() and not actual.scorer_weights.linear[:, 0].any()


def test_a_feature_of_a_later_version_is_refused_by_name(saved_directory):
    features = get_feature_names()
    edit_manifest(saved_directory, features=features | {"pair": ["weather", *features["pair"][1:]]})
    with pytest.raises(InvalidBundleError, match="'weather'"):
        Bundle.load(saved_directory)
