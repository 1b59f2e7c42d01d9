"""A site that sends travel events and no item records."""

import time

import pytest

from model.artifacts.registry import Registry
from model.records.record_types import Request, Travel
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.inference import recommend_from_log
from offline.settings import TrainingSettings
from offline.training.pipeline import train_model
from streams.archive.copying import archive_topics
from streams.settings import ArchiveSettings
from tests.fixtures.brokers import read_topic
from tests.fixtures.workers import send_records, wait_until_committed

NOW_S = int(time.time())
HISTORY = [Travel(f"u{index}", f"item {index % 30}", NOW_S - 1000 + index) for index in range(150)]
CLICK = Travel("ana", "unlisted", NOW_S)


@pytest.fixture(scope="module")
def event_bundle():
    return train_model(EventLog.from_records(HISTORY), TrainingSettings(epochs=1))


def test_only_its_own_user_gets_an_unlisted_item_and_only_without_item_records(event_bundle, bundle):
    log, requests = EventLog.from_records([CLICK]), [Request(user_id, k=500) for user_id in ("ana", "bo")]
    for model, expected in ((event_bundle, [True, False]), (bundle, [False, False])):
        lists = recommend_from_log(model, Rules(new_item_share=1), log, requests)
        assert [any(pick.item_id == "unlisted" for pick in result.items) for result in lists] == expected


def test_an_unlisted_item_survives_a_restart_until_a_model_knows_it(
    cluster, topics, start_worker, event_bundle, tmp_path
):
    registry = Registry(tmp_path / "models")
    registry.promote_version(registry.add_bundle(event_bundle))
    (expected,) = recommend_from_log(event_bundle, Rules(), EventLog.from_records([CLICK]), [Request("ana")])
    worker = start_worker(models=registry.directory).wait_until_ready()
    send_records(cluster, topics, [CLICK])
    wait_until_committed(cluster, topics, worker)
    worker.wait_until(lambda: read_topic(cluster, topics.get_name("catalogue")))
    worker.stop()

    worker = start_worker("second", models=registry.directory).wait_until_ready()
    item_ids = [pick["item_id"] for pick in worker.get_json("/v1/users/ana/recommendations")["items"]]
    assert item_ids == [pick.item_id for pick in expected.items] and item_ids[0] == "unlisted"
    archive_topics(cluster, topics, tmp_path / "archive", ArchiveSettings())
    archived = EventLog.from_directory(tmp_path / "archive")
    assert not archived.items and [item.item_id for item in archived.catalogue] == ["unlisted"]

    retrained = train_model(EventLog.from_records([*HISTORY, CLICK]), TrainingSettings(epochs=1))
    registry.promote_version(registry.add_bundle(retrained))
    worker.wait_until(lambda: read_topic(cluster, topics.get_name("catalogue"))[-1].value is None)
