import json
import shutil
import time

from model.artifacts.registry import POINTER_FILE, Registry, is_in_challenger_arm
from model.engine import Engine
from model.records.record_types import Behaviour, Item, Request, Travel
from model.settings import Rules
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support import audit

NOW_S = int(time.time())
USERS = [f"user{index}" for index in range(100)]


def test_a_running_worker_loads_valid_models_and_rejects_corrupt_ones(cluster, topics, start_worker, bundle, tmp_path):
    """Gorse 833, and Annoy 682, 394 and 335."""
    registry, events = Registry(tmp_path / "models"), []

    def get_served_version():
        return worker.get_json("/v1/users/anyone/recommendations")["model"]

    def send_and_read_lists(records):
        events.extend(event for event in records if not isinstance(event, Item | Request))
        send_records(cluster, topics, records)
        wait_until_committed(cluster, topics, worker)
        return {user: lists[-1] for user, lists in audit.read_recommendations(cluster, topics).items()}

    def send_behaviour(product):
        return send_and_read_lists([Behaviour(user, product, NOW_S) for user in USERS])

    worker = start_worker(models=registry.directory)
    worker.wait_until(lambda: b"no live model" in worker.get("/ready")[1])
    assert [worker.get(path)[0] for path in ("/live", "/ready", "/metrics")] == [200, 503, 200]
    first_version = registry.add_bundle(bundle)
    registry.promote_version(first_version)
    assert worker.wait_until_ready().get_metrics()["tripcast_refused_models_total"] == 0
    booked, withdrawn = (pick.item_id for pick in send_behaviour("p0")["user0"].items[:2])
    send_and_read_lists([Travel("user0", booked, NOW_S, "book"), Item(withdrawn, available=False)])

    corruptions = {
        "does not match its checksum": lambda directory: (directory / "items.ann").write_bytes(b"cut off"),
        "no readable manifest": lambda directory: (directory / "manifest.json").unlink(),
        "upgrade it": lambda directory: (directory / "manifest.json").write_text('{"format": 99}'),
        "no model": shutil.rmtree,
    }
    for cause, corrupt in corruptions.items():
        corrupt(registry.get_bundle_directory(version := registry.add_bundle(bundle)))
        (registry.directory / POINTER_FILE).write_text(json.dumps({"live": version}))
        worker.wait_until(lambda cause=cause: cause in worker.log)
        assert worker.is_ready() and get_served_version() == first_version

    second_version = registry.add_bundle(bundle.with_lhrm_only())
    registry.promote_version(second_version)
    worker.wait_until(lambda: get_served_version() == second_version)
    registry.set_challenger(first_version, 0.5)
    worker.wait_until(lambda: "of users" in worker.log)
    lists, rows = send_behaviour("p1"), audit.compute_expected_rows(events)

    engines = {version: Engine(registry.load_bundle(version), Rules()) for version in (first_version, second_version)}
    for engine in engines.values():
        engine.catalogue.upsert_items([Item(withdrawn, available=False)])
    for user, recommendation in lists.items():
        engine = engines[first_version if is_in_challenger_arm(user, registry.read_pointer()) else second_version]
        assert [recommendation] == engine.recommend([user], [rows[user]], None, recommendation.sequence)
    assert {recommendation.model for recommendation in lists.values()} == {first_version, second_version}

    worker.stop()
    worker.start()
    send_and_read_lists([Request("user0", k=500)])
    (response,) = audit.read_recommendations(cluster, topics, "responses")["user0"]
    assert {booked, withdrawn}.isdisjoint(pick.item_id for pick in response.items)
    assert not audit.find_mismatched_users(audit.read_changelog_rows(cluster, topics), rows)


def test_a_worker_that_still_waits_for_a_model_stops_cleanly(start_worker, tmp_path):
    worker = start_worker(models=tmp_path / "models")
    worker.wait_until(lambda: b"no live model" in worker.get("/ready")[1])
    assert worker.stop() == 0
    assert "Traceback" not in worker.log


def test_a_corrupt_challenger_does_not_keep_the_live_model_from_serving(start_worker, bundle, tmp_path):
    registry = Registry(tmp_path / "models")
    registry.promote_version(live := registry.add_bundle(bundle))
    registry.set_challenger(challenger := registry.add_bundle(bundle), 0.5)
    (registry.get_bundle_directory(challenger) / "items.ann").write_bytes(b"cut off")
    worker = start_worker(models=registry.directory).wait_until_ready()
    assert {worker.get_json(f"/v1/users/{user}/recommendations")["model"] for user in USERS[:20]} == {live}
    assert worker.get_metrics()["tripcast_refused_models_total"] == 1

    registry.promote_version(newer := registry.add_bundle(bundle))
    worker.wait_until(lambda: worker.get_json("/v1/users/anyone/recommendations")["model"] == newer)
