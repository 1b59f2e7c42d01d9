"""The model manager, with models on an S3-compatible server."""

import asyncio
from unittest.mock import create_autospec

import pytest

from model.artifacts.bundle import ARRAYS_FILE
from model.artifacts.registry import POINTER_FILE, ModelPointer, Registry, encode_pointer
from model.settings import Rules
from streams.worker.serving import model_cache, models
from streams.worker.serving.campaigns import CampaignState
from streams.worker.serving.catalogue import CatalogueFollower


@pytest.fixture
def run_manager(store_url, tmp_path, monkeypatch):
    """Runs `scenario(manager, wait_until)` with a new manager on the same state directory, as after a restart."""
    monkeypatch.setattr(models, "_STORE_POLL_INTERVAL_S", 0.02)
    monkeypatch.setattr(model_cache, "POINTER_TIMEOUT_S", 0.3)

    async def wait_until(condition):
        async with asyncio.timeout(120):
            while not condition():
                await asyncio.sleep(0.02)

    async def run_scenario(scenario, url):
        follower = create_autospec(CatalogueFollower, instance=True)  # the real one needs a broker
        follower.campaigns = create_autospec(CampaignState, instance=True)
        manager = models.ModelManager(Registry(url), Rules(), {}, follower, tmp_path)
        async with asyncio.TaskGroup() as tasks:
            watcher = tasks.create_task(manager.watch_pointer())
            await scenario(manager, wait_until)
            watcher.cancel()

    return lambda scenario, url=store_url: asyncio.run(run_scenario(scenario, url))


def test_the_cache_holds_only_valid_bundles_that_may_be_served(run_manager, store_url, bundle, object_store):
    registry = Registry(store_url)
    first, second, third, damaged = (registry.add_bundle(bundle) for _ in range(4))
    (store_url / damaged / ARRAYS_FILE).upload(b"truncated")

    def write_pointer(live, *previous):
        (store_url / POINTER_FILE).upload(encode_pointer(pointer := ModelPointer(live, previous=previous)))
        return pointer

    async def swap_models(manager, wait_until):
        for versions in ((first,), (second, first), (third, first, second)):
            pointer = write_pointer(*versions)
            await wait_until(lambda pointer=pointer: manager.registry.read_pointer() == pointer)
        write_pointer(damaged, third)
        await wait_until(lambda: f"model {damaged} is damaged" in (manager.load_error or ""))
        assert manager.registry.list_versions() == [second, third] and manager.pointer.live == third
        (manager.local_directory / second / ARRAYS_FILE).write_bytes(b"damaged on disk")

    async def resume_and_roll_back(manager, wait_until):
        with object_store.suspend():
            await wait_until(manager.ready.is_set)
            assert manager.get_engine().bundle.version == third and "no response" in manager.load_error
            assert (manager.is_store_reachable, manager.load_error_count) == (False, 0)
        write_pointer(second, first)
        await wait_until(lambda: manager.pointer.live == second and manager.load_error is None)
        assert manager.is_store_reachable and manager.registry.load_bundle(second).items == bundle.items

    async def wait_for_first_model(manager, wait_until):
        await wait_until(lambda: manager.load_error)
        assert f"no live model in {store_url}/other" in manager.load_error and not manager.registry.list_versions()

    run_manager(swap_models)
    run_manager(resume_and_roll_back)
    run_manager(wait_for_first_model, store_url / "other")
