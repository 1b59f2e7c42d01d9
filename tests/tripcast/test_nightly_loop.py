"""The whole nightly loop on Apache Kafka, with two workers that run throughout."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby
from threading import Event

from model.artifacts.registry import Registry
from model.records.record_types import Location, Request
from model.settings import Rules
from offline.data.event_log import EventLog
from offline.evaluation.labelled_requests import compute_split_time
from offline.inference import recommend_from_log
from offline.synthetic.events import generate_dataset
from streams.kafka.sender import build_message, open_sender
from tests.fixtures.brokers import run_command
from tests.fixtures.workers import send_records, wait_until_committed
from tests.support.audit import find_mismatched_users, read_changelog_rows, read_recommendations

SETTINGS = {
    "TRIPCAST_TRAINING__RANKING": "lhrm",
    "TRIPCAST_TRAINING__EPOCHS": "10",
    "TRIPCAST_NIGHTLY__MIN_CASES": "50",
}
DEGRADED_SETTINGS = {"TRIPCAST_TRAINING__SHOPPING": "false", "TRIPCAST_TRAINING__LOCATION": "false"}
DEGRADED_SETTINGS |= {"TRIPCAST_TRAINING__EPOCHS": "1"}
REQUESTING_USERS = [f"caller{index}" for index in range(16)]


@contextmanager
def generate_traffic(cluster, topics, since):
    """Continuously sends requests and new users' events. Yields the growing list of the requests sent."""
    sent_requests, stop_event = [], Event()

    def send_until_stopped():
        with open_sender(cluster, topics) as sender:
            while not stop_event.wait(0.1):
                requests = [Request(user, len(sent_requests) + index) for index, user in enumerate(REQUESTING_USERS)]
                new_user_event = Location(f"newcomer{len(sent_requests)}", since + len(sent_requests), geohash="u33db")
                sender.send_messages([build_message(record) for record in (*requests, new_user_event)])
                sent_requests.extend(requests)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(send_until_stopped)
        try:
            yield sent_requests
        finally:
            stop_event.set()
        future.result()


def test_replay_archive_retrain_swap_under_load_refusal_and_rollback(cluster, topics, start_worker, tmp_path):
    source_directory, archive_directory, registry = (
        tmp_path / "source",
        tmp_path / "archive",
        Registry(tmp_path / "models"),
    )
    world = generate_dataset(source_directory, user_count=400, end_s=int(time.time()) - 3600)
    (source_directory / "reviews.parquet").unlink()  # so that training is short
    (source_directory / "users.parquet").unlink()  # undated, so a worker and a file would assign different timestamps
    first_cutoff, second_cutoff = (
        compute_split_time(EventLog.from_directory(source_directory), share) for share in (0.4, 0.7)
    )
    workers = [start_worker(name, models=registry.directory) for name in ("one", "two")]

    def run_with_settings(*arguments, **variables):
        return run_command(cluster, topics, *arguments, **SETTINGS | variables)

    def run_retrain(**variables):
        arguments = ("--broker", cluster.broker, "--data", archive_directory, "--models", registry.directory, "--quiet")
        result = run_with_settings("retrain", *arguments, **variables)
        return result.exit_code, result.stdout

    def wait_until_serving(version):
        """Wait until each requesting user's latest list is from `version`. These users span both workers."""

        def get_latest_models():
            lists = read_recommendations(cluster, topics, "responses")
            return {lists[user][-1].model if user in lists else None for user in REQUESTING_USERS}

        workers[0].wait_until(lambda: get_latest_models() == {version})

    run_with_settings("replay", "--data", source_directory, "--until", first_cutoff)
    exit_code, summary = run_retrain()
    first = registry.read_pointer().live
    assert exit_code == 0 and summary.startswith(f"published: {first}; the first model")
    for worker in workers:
        worker.wait_until_ready()

    with generate_traffic(cluster, topics, first_cutoff) as sent_requests:
        wait_until_serving(first)
        run_with_settings("replay", "--data", source_directory, "--since", first_cutoff, "--until", second_cutoff)
        exit_code, summary = run_retrain()
        second = registry.read_pointer().live
        assert exit_code == 0 and summary.startswith(f"published: {second}; checked against {first}: trips NDCG")
        wait_until_serving(second)

        run_with_settings("replay", "--data", source_directory, "--since", second_cutoff)
        exit_code, summary = run_retrain(**DEGRADED_SETTINGS)
        assert exit_code == 3 and summary.startswith(f"refused: {second} stays; the candidate is worse")
        assert registry.list_versions() == [first, second] and registry.read_pointer().live == second

        run_with_settings("models", "rollback", "--models", registry.directory)
        wait_until_serving(first)

    wait_until_committed(cluster, topics, workers[0])
    lists = read_recommendations(cluster, topics, "responses")
    assert {response.request_id for user in REQUESTING_USERS for response in lists[user]} == {
        request.request_id for request in sent_requests
    }
    for user in REQUESTING_USERS:
        assert [model for model, _ in groupby(response.model for response in lists[user])] == [first, second, first]
    assert all(worker.process.poll() is None and worker.get_metrics()["tripcast_lists_total"] for worker in workers)

    # After both swaps, the profiles and their lists equal those computed from the archive.
    run_with_settings("archive", "--data", archive_directory)
    log = EventLog.from_directory(archive_directory)
    assert len(log.user_ids) == len(world.users) + len(sent_requests) // len(REQUESTING_USERS)
    rows = log.build_profile_rows(range(len(log.user_ids)), [log.watermark + 10**9] * len(log.user_ids))
    assert not find_mismatched_users(read_changelog_rows(cluster, topics), dict(zip(log.user_ids, rows, strict=True)))
    check_requests = [Request(user.user_id, "check", log.watermark) for user in world.users]
    send_records(cluster, topics, check_requests)
    wait_until_committed(cluster, topics, workers[0])
    lists = read_recommendations(cluster, topics, "responses")
    for expected in recommend_from_log(registry.load_bundle(first), Rules(), log, check_requests):
        assert lists[expected.user_id][-1].items == expected.items
