"""A models directory on an S3-compatible server."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from model.artifacts import registry as registry_module
from model.artifacts.bundle import ARRAYS_FILE
from model.artifacts.manifest import InvalidBundleError
from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry, RetrainRunningError, encode_pointer
from model.errors import UserError
from model.storage.conditional import WriteConflictError
from model.storage.locks import LeaseLostError
from model.storage.store_url import StoreUrl
from tests.fixtures.bundles import RELEASE_BUNDLE
from tests.fixtures.object_store import list_keys, upload_tree


class SimulatedCrash(BaseException):
    pass


@pytest.fixture
def registry(store_url, frequent_renewals):
    return Registry(store_url)


@pytest.fixture(scope="module")
def small_bundle():
    return Registry(RELEASE_BUNDLE.parent).load_bundle(RELEASE_BUNDLE.name)


def publish_version(registry, bundle):
    registry.promote_version(version := registry.add_bundle(bundle))
    return version


def list_stored_versions(registry):
    return sorted({Path(key).parent.name for key in list_keys(registry.directory) if "/" in key})


def test_an_uploaded_directory_of_the_first_release_is_usable(registry, small_bundle):
    upload_tree(RELEASE_BUNDLE.parent, registry.directory)
    assert registry.load_live_bundle().items == small_bundle.items
    publish_version(registry, small_bundle)
    assert registry.rollback() == registry.read_manifest(RELEASE_BUNDLE.name).version


def test_concurrent_writers_lose_no_update_and_pruning_deletes_every_object(registry, small_bundle):
    with ThreadPoolExecutor(4) as pool:
        versions = sorted(pool.map(lambda _: publish_version(Registry(registry.directory), small_bundle), range(4)))
    pointer = registry.read_pointer()
    assert sorted([*pointer.previous, pointer.live]) == registry.list_versions() == versions
    assert sorted(registry.prune_versions(0)) == sorted(pointer.previous[:-1])
    assert list_stored_versions(registry) == registry.list_versions() == sorted([pointer.previous[-1], pointer.live])


def test_a_damaged_bundle_cannot_become_live(registry, small_bundle):
    version = registry.add_bundle(small_bundle)
    (registry.get_bundle_directory(version) / ARRAYS_FILE).upload(b"truncated")
    with pytest.raises(InvalidBundleError, match=f"model {version} is damaged"):
        registry.promote_version(version)


@pytest.mark.parametrize("upload_count", [1, 3, 5])
def test_an_interrupted_upload_is_invisible_and_then_removed(registry, small_bundle, monkeypatch, upload_count):
    uploaded_urls, upload = [], StoreUrl.upload

    def upload_and_crash(url, content):
        upload(url, content)
        uploaded_urls.append(url)
        if len(uploaded_urls) == upload_count:
            raise SimulatedCrash

    monkeypatch.setattr(StoreUrl, "upload", upload_and_crash)
    with pytest.raises(SimulatedCrash):
        registry.add_bundle(small_bundle)
    assert registry.list_versions() == [] and all(url.is_file() for url in uploaded_urls)
    monkeypatch.setattr(StoreUrl, "upload", upload)
    assert [registry.add_bundle(small_bundle)] == registry.list_versions() == list_stored_versions(registry)
    assert not any(url.is_file() for url in uploaded_urls)


def test_a_pointer_that_changed_after_it_was_read_is_not_overwritten(registry, small_bundle, monkeypatch):
    version, other_pointer = registry.add_bundle(small_bundle), ModelPointer(live="other")

    def encode_after_other_write(pointer):
        (registry.directory / POINTER_FILE).upload(encode_pointer(other_pointer))
        return encode_pointer(pointer)

    monkeypatch.setattr(registry_module, "encode_pointer", encode_after_other_write)
    with pytest.raises(WriteConflictError, match=POINTER_FILE):
        registry.promote_version(version)
    assert registry.read_pointer() == other_pointer


def test_a_second_retrain_is_rejected_and_one_that_lost_its_lease_publishes_nothing(registry, small_bundle):
    with registry.lock_retraining():
        with pytest.raises(RetrainRunningError), Registry(registry.directory).lock_retraining():
            pass
        version = registry.add_bundle(small_bundle)
        (registry.directory / ".retrain.lock").upload(b"other holder")
        with pytest.raises(LeaseLostError):
            registry.promote_version(version)
    with pytest.raises(UserError, match=f"no live model in {registry.directory}"):
        registry.load_live_bundle()
