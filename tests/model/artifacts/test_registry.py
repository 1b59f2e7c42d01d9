import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from model.artifacts.bundle import ARRAYS_FILE
from model.artifacts.manifest import InvalidBundleError
from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry, RetrainRunningError, is_in_challenger_arm
from model.errors import UserError

USER_IDS = [f"u{index}" for index in range(20_000)]


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "models")


def publish_versions(registry, bundle, count):
    versions = [registry.add_bundle(bundle) for _ in range(count)]
    for version in versions:
        registry.promote_version(version)
    return versions


def test_an_added_bundle_serves_only_once_promoted(registry, bundle):
    version = registry.add_bundle(bundle)
    with pytest.raises(UserError, match="no live model"):
        registry.load_live_bundle()
    registry.promote_version(version)
    assert registry.load_live_bundle().version == version


def test_reading_a_missing_directory_creates_nothing(registry):
    assert (registry.read_pointer(), registry.list_versions(), registry.prune_versions(1)) == (ModelPointer(), [], [])
    assert not registry.directory.exists()


def test_each_rollback_goes_one_model_further_back(registry, bundle):
    first, second, _ = publish_versions(registry, bundle, 3)
    assert [registry.rollback(), registry.rollback()] == [second, first]
    with pytest.raises(UserError, match="no earlier live model"):
        registry.rollback()
    assert registry.read_pointer().live == first


def test_a_damaged_bundle_cannot_become_live_or_challenger(registry, bundle):
    damaged, live = publish_versions(registry, bundle, 2)
    (registry.get_bundle_directory(damaged) / ARRAYS_FILE).write_bytes(b"cut")
    before = registry.read_pointer()
    for action in (
        lambda: registry.promote_version(damaged),
        lambda: registry.set_challenger(damaged, 0.1),
        registry.rollback,
    ):
        with pytest.raises(InvalidBundleError):
            action()
    assert registry.read_pointer() == before and before.live == live


@pytest.mark.parametrize("name", ["nothing", "", "..", "../models", POINTER_FILE, "20270101-000000-abcdef"])
def test_only_a_stored_version_names_a_bundle(registry, bundle, name):
    registry.add_bundle(bundle)
    with pytest.raises(UserError, match="no model"):
        registry.promote_version(name)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "damaged"), (b"\xff[", "damaged"), (b'{"format": 2}', "format 2")]
)
def test_an_unreadable_pointer_is_named_and_stops_pruning(registry, bundle, content, cause):
    versions = publish_versions(registry, bundle, 2)
    (registry.directory / POINTER_FILE).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        registry.prune_versions(1)
    assert registry.list_versions() == versions


def test_pruning_keeps_the_live_model_the_challenger_and_the_next_rollback(registry, bundle):
    oldest, challenger, previous, live = publish_versions(registry, bundle, 4)
    unused, newest = registry.add_bundle(bundle), registry.add_bundle(bundle)
    registry.set_challenger(challenger, 0.1)
    (registry.directory / "notes").mkdir()
    assert registry.prune_versions(1) == [unused, oldest]
    assert registry.list_versions() == [challenger, previous, live, newest]
    assert (registry.directory / "notes").exists()


def test_the_challenger_survives_a_new_live_model_until_it_is_promoted(registry, bundle):
    challenger, live = publish_versions(registry, bundle, 2)
    for version, share in ((live, 0.1), (challenger, 0), (challenger, 1), (challenger, float("nan"))):
        with pytest.raises(UserError):
            registry.set_challenger(version, share)
    registry.set_challenger(challenger, 0.1)
    since = registry.read_pointer().since
    publish_versions(registry, bundle, 1)
    assert (registry.read_pointer().challenger, registry.read_pointer().since) == (challenger, since)
    registry.promote_version(challenger)
    assert (registry.read_pointer().live, registry.read_pointer().challenger, registry.read_pointer().share) == (
        challenger,
        None,
        0,
    )


def test_a_larger_share_only_adds_users_and_each_challenger_has_an_independent_sample():
    def get_challenger_users(challenger, share):
        return {
            user_id for user_id in USER_IDS if is_in_challenger_arm(user_id, ModelPointer("live", challenger, share))
        }

    ten_percent_arm = get_challenger_users("a", 0.1)
    assert len(ten_percent_arm) == pytest.approx(2000, rel=0.07)
    assert ten_percent_arm < get_challenger_users("a", 0.3)
    assert len(ten_percent_arm & get_challenger_users("b", 0.1)) == pytest.approx(200, rel=0.25)
    assert not get_challenger_users(None, 0.5)


def test_concurrent_writers_lose_no_update_and_a_reader_always_loads_a_complete_model(registry, bundle):
    publish_versions(registry, bundle, 1)
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(publish_versions, Registry(registry.directory), bundle, 2) for _ in range(4)]
        while not all(writer.done() for writer in writers):
            assert registry.load_live_bundle().items == bundle.items
    pointer = registry.read_pointer()
    assert sorted([*pointer.previous, pointer.live]) == registry.list_versions() and len(registry.list_versions()) == 9


class CrashingBundle:
    def save(self, directory, version):
        directory.mkdir()
        (directory / ARRAYS_FILE).write_bytes(b"half")
        os.kill(os.getpid(), signal.SIGKILL)


def crash_while_saving(registry):
    with registry.lock_retraining():
        registry.add_bundle(CrashingBundle())


def test_a_retrain_killed_while_saving_leaves_no_model_and_no_lock(registry, bundle):
    (live,) = publish_versions(registry, bundle, 1)
    process = multiprocessing.get_context("spawn").Process(target=crash_while_saving, args=(registry,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert registry.list_versions() == [live] == [registry.load_live_bundle().version]
    with registry.lock_retraining():
        new = registry.add_bundle(bundle)
    assert sorted(path.name for path in registry.directory.iterdir() if path.is_dir()) == [live, new]


def test_a_second_retrain_is_rejected(registry):
    with registry.lock_retraining(), pytest.raises(RetrainRunningError), Registry(registry.directory).lock_retraining():
        pass
