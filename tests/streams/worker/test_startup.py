"""What a worker process locks and loads."""

import psutil

from model.records.record_types import Item, Location, Request, Review, Travel, User
from tests.fixtures.harness import NOW_MS, make_behaviour_events
from tests.support.workers import WorkerProcess


def test_a_second_worker_on_the_same_state_directory_exits_with_an_error(harness, models_dir):
    """rocksdict 93."""
    with WorkerProcess(harness.cluster.broker, harness.topics, models_dir, harness.worker.state_directory) as second:
        assert second.process.wait(120) == 2
    assert (
        second.log
        == f"error: another worker is using {harness.worker.state_directory}; give each its own --state directory\n"
    )
    assert harness.worker.is_ready()


def test_a_worker_never_loads_torch(harness, bundle):
    item_id = bundle.items[0].item_id
    harness.send_records(
        *make_behaviour_events("ana", 3),
        Location("ana", NOW_MS, 48.85, 2.35),
        Travel("ana", item_id, NOW_MS),
        Review("ana", item_id, 5, "Quiet"),
        User("ana", attributes={"age": "25-34"}),
        User("bo", deleted=True),
        Request("ana"),
        Item("new", place="Atlantis"),
    )
    harness.produce_raw("users", [{"value": b"junk"}])
    harness.worker.wait_until(lambda: harness.worker.get_json("/v1/users/ana/recommendations?place=Atlantis")["items"])
    mapped_paths = {mapped.path for mapped in psutil.Process(harness.worker.process.pid).memory_maps()}
    assert any("rocksdict" in path for path in mapped_paths)
    assert not any("libtorch" in path for path in mapped_paths)
