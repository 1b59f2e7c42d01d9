"""The API on two real workers and Apache Kafka."""

import json
import subprocess
import sys
import time
from pathlib import Path

from jsonschema import Draft202012Validator
from prometheus_client.parser import text_string_to_metric_families

from tests.fixtures.brokers import read_topic, wait_until
from tests.streams.web.calls import AUTH_HEADERS, send_request

ROOT = Path(__file__).parents[3]


def request_from_worker(worker, path, body=None, method=None):
    return send_request(worker.url, path, body, method, AUTH_HEADERS)


def post_purchases(worker, world, users):
    """Each user buys three products of one taste. Returns once every profile holds them."""
    tastes = ("ski", "beach", "food")
    events = [
        {"user_id": user, "item_id": product.item_id, "category": product.category, "ts": time.time()}
        for index, user in enumerate(users)
        for product in world.get_products(tastes[index % 3])[index : index + 3]
    ]
    assert request_from_worker(worker, "/v1/events/behaviour", events).json == {"accepted": len(events)}
    worker.wait_until(
        lambda: all(len(request_from_worker(worker, f"/v1/users/{user}").json.get("events", [])) == 3 for user in users)
    )


def test_either_worker_gives_any_user_the_list_that_was_published(worker_group, cluster, world):
    users = [f"shopper-{index}" for index in range(12)]
    post_purchases(worker_group.workers[0], world, users)
    topic = worker_group.topics.get_name("recommendations")
    published = {message.key.decode(): json.loads(message.value) for message in read_topic(cluster, topic)}
    fallback = request_from_worker(worker_group.workers[0], "/v1/users/nobody/recommendations").item_ids
    responding_urls = set()
    for user in users:
        responses = [
            request_from_worker(worker, f"/v1/users/{user}/recommendations") for worker in worker_group.workers
        ]
        assert responses[0].json["items"] == responses[1].json["items"] == published[user]["items"]
        assert responses[0].item_ids != fallback
        responding_urls |= {response.headers["Tripcast-Worker"] for response in responses}
    assert responding_urls == {worker.url for worker in worker_group.workers}
    assert len(fallback) == 20


def test_deleting_through_either_worker_erases_the_profile_and_the_list(worker_group, cluster, world):
    users = ["leaver-0", "leaver-1"]
    post_purchases(worker_group.workers[1], world, users)
    for worker, user in zip(worker_group.workers, users, strict=True):
        assert request_from_worker(worker, f"/v1/users/{user}", method="DELETE").status == 202
        wait_until(lambda user=user: request_from_worker(worker_group.workers[0], f"/v1/users/{user}").status == 404)
    last_values = {
        message.key: message.value for message in read_topic(cluster, worker_group.topics.get_name("recommendations"))
    }
    assert (last_values[b"leaver-0"], last_values[b"leaver-1"]) == (None, None)


def test_a_campaign_written_through_one_worker_applies_on_both_until_it_is_deleted(worker_group):
    def count_promoted_lists():
        responses = [request_from_worker(first, f"/v1/users/guest-{index}/recommendations") for index in range(12)]
        assert {response.headers["Tripcast-Worker"] for response in responses} == {first.url, second.url}
        return sum("promoted" in response.json["items"][0] for response in responses)

    first, second = worker_group.workers
    pin = {"action": "pin", "filter": {"field": "item_id", "eq": "chamonix-ski-1"}}
    assert request_from_worker(first, "/v1/campaigns/ski", pin, "PUT").status == 202
    wait_until(lambda: count_promoted_lists() == 12)
    assert request_from_worker(second, "/v1/campaigns/ski", method="DELETE").status == 202
    wait_until(lambda: count_promoted_lists() == 0)


def test_metrics_are_in_the_prometheus_format(worker_group):
    families = text_string_to_metric_families(request_from_worker(worker_group.workers[0], "/metrics").body.decode())
    assert {"tripcast_events", "tripcast_lag", "tripcast_delay_seconds"} <= {family.name for family in families}


def test_the_examples_exchange_records_that_conform_to_the_schemas(worker_group, cluster, tmp_path):
    def build_example_command(name):
        return [sys.executable, ROOT / "examples" / name, cluster.broker, worker_group.topics.prefix]

    def wait_for_output(text):
        wait_until(lambda: text in output_file.read_text() or consumer.poll() is not None)
        assert text in output_file.read_text()

    output_file, worker = tmp_path / "printed", worker_group.workers[0]
    with (
        output_file.open("w") as output,
        subprocess.Popen(build_example_command("consumer.py"), stdout=output) as consumer,
    ):
        try:
            subprocess.run(build_example_command("producer.py"), check=True)
            wait_until(lambda: len(request_from_worker(worker, "/v1/users/ada").json.get("events", [])) == 2)
            wait_for_output(f"'ada' 'newest': {request_from_worker(worker, '/v1/users/ada/recommendations').item_ids}")
            wait_for_output("'ada' 'home-page': ['")
            request_from_worker(worker, "/v1/users/ada", method="DELETE")
            wait_for_output("'ada' was erased")
        finally:
            consumer.kill()

    for stream in ("behaviour", "location", "campaigns", "requests", "recommendations", "responses"):
        schema = Draft202012Validator(json.loads((ROOT / "schemas" / f"{stream}.schema.json").read_text()))
        values = [
            message.value
            for message in read_topic(cluster, worker_group.topics.get_name(stream))
            if message.key in (b"ada", b"gold-ski") and message.value
        ]
        assert {schema.is_valid(json.loads(value)) for value in values} == {True}


def test_while_partitions_move_a_user_gets_their_own_list_or_a_503(worker_group, world):
    surviving_worker, killed_worker = worker_group.workers
    users = [f"stayer-{index}" for index in range(12)]
    post_purchases(surviving_worker, world, users)
    expected = {
        user: request_from_worker(surviving_worker, f"/v1/users/{user}/recommendations").item_ids for user in users
    }
    unavailable_errors = []

    def is_served_by(urls):
        responses = {user: request_from_worker(surviving_worker, f"/v1/users/{user}/recommendations") for user in users}
        for user, response in responses.items():
            if response.status == 503:
                unavailable_errors.append(response.error)
            else:
                assert response.item_ids == expected[user]
        served = {(response.status, response.headers["Tripcast-Worker"]) for response in responses.values()}
        return served == {(200, url) for url in urls}

    killed_worker.kill()
    surviving_worker.wait_until(lambda: is_served_by([surviving_worker.url]))
    assert any("does not respond" in error for error in unavailable_errors)
    killed_worker.start()
    surviving_worker.wait_until(lambda: is_served_by([surviving_worker.url, killed_worker.url]))
