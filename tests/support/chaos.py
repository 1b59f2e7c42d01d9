"""Runs workers and brokers through seeded faults, and checks the outcome."""

import json
import random
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from urllib.parse import urlencode

from model.artifacts.registry import Registry
from model.engine import Engine
from model.profiles import profile_rows
from model.records.campaign_fold import CampaignFold
from model.records.record_types import Campaign, Item, Recommendation, Request
from model.settings import Placement, Rules
from streams.kafka.clients import Cluster
from streams.kafka.partitioner import compute_partition
from streams.kafka.topics import create_topics, get_stream_partition_counts
from streams.settings import TopicSettings
from tests.support import audit
from tests.support.chaos_traffic import Scenario, TrafficProducer, make_scenario
from tests.support.kafka_cluster import start_kafka_cluster
from tests.support.small_model import load_or_train_model
from tests.support.workers import WorkerProcess

SESSION_TIMEOUT_S = 4
PARTITION_COUNT = 6
BROKER_COUNT = 3
PLACEMENT_NAME, PLACEMENT_SETTINGS = "home", {"k": 5, "push": True}
CHECKS = ("wrong_rows", "stale_lists", "withdrawn_offered", "deleted_present")
# How long events are sent during each fault.
FAULT_DURATIONS_S = {
    "kill": 3,
    "wipe": 3,
    "join": 3,
    "leave": 2,
    "freeze": SESSION_TIMEOUT_S + 4,
    "broker": 6,
    "swap": 2,
}


class Deployment:
    """The brokers and the workers, with a method to inject each fault."""

    def __init__(self, directory: Path, stack: ExitStack, rng: random.Random, disabled_safeguard: str | None) -> None:
        self._brokers = stack.enter_context(start_kafka_cluster(directory / "kafka", BROKER_COUNT))
        self.cluster = Cluster(",".join(broker.address for broker in self._brokers))
        self.topics = TopicSettings(partitions=PARTITION_COUNT)
        with self.cluster.open_admin() as admin:  # not co-partitioned, so all of its records must be forwarded
            admin.create_topics({self.topics.get_name("travel"): {"num_partitions": 4, "replication_factor": -1}})
        create_topics(self.cluster, self.topics)
        self.registry = Registry(directory / "models")
        self.workers: list[WorkerProcess] = []
        self._directory, self._stack, self._rng = directory, stack, rng
        self._program = (
            (str(Path(__file__).with_name("weakened.py")), disabled_safeguard)
            if disabled_safeguard
            else ("-m", "tripcast")
        )
        self._started_count = 0

    def inject_fault(self, fault: str) -> None:
        """`fault` is a key of FAULT_DURATIONS_S."""
        injectors = {
            "kill": self.kill_worker,
            "wipe": self.wipe_worker_state,
            "join": self.add_worker,
            "leave": self.remove_worker,
            "freeze": self.suspend_worker,
            "broker": self.restart_broker,
            "swap": self.swap_model,
        }
        injectors[fault]()

    def add_worker(self) -> None:
        if len(self.workers) > 3:
            self.remove_worker()
        self._started_count += 1
        worker = WorkerProcess(
            self.cluster.broker,
            self.topics,
            self.registry.directory,
            self._directory / f"worker{self._started_count}",
            program=self._program,
            placements=json.dumps({PLACEMENT_NAME: PLACEMENT_SETTINGS}),
            worker__session_timeout_s=SESSION_TIMEOUT_S,
            worker__min_interval_s=self._started_count % 2,  # every other worker throttles its output
        )
        self.workers.append(self._stack.enter_context(worker))

    def remove_worker(self) -> None:
        worker = self._choose_worker()
        self.workers.remove(worker)
        if worker.stop():
            raise RuntimeError(f"the worker exited with a non-zero code after SIGTERM:\n{worker.log}")
        if len(self.workers) < 3:
            self.add_worker()

    def kill_worker(self) -> None:
        worker = self._choose_worker()
        worker.kill()
        worker.start()

    def wipe_worker_state(self) -> None:
        worker = self._choose_worker()
        worker.kill()
        shutil.rmtree(worker.state_directory)
        worker.start()

    def suspend_worker(self) -> None:
        """Resume the worker only after its partitions have been reassigned to the others."""
        worker = self._choose_worker()
        worker.suspend()
        time.sleep(SESSION_TIMEOUT_S + 2)
        others = [other for other in self.workers if other is not worker]
        others[0].wait_until(
            lambda: sum(other.get_metrics()["tripcast_partitions"] for other in others) == PARTITION_COUNT
        )
        worker.resume()

    def restart_broker(self) -> None:
        for worker in self.workers:
            worker.wait_until(lambda worker=worker: "listening" in worker.log)  # a worker cannot start without Kafka
        broker = self._rng.choice(self._brokers)
        self._rng.choice((broker.kill, broker.stop))()
        broker.start()

    def swap_model(self) -> None:
        live_version = self.registry.read_pointer().live
        self.registry.promote_version(
            next(version for version in self.registry.list_versions() if version != live_version)
        )

    def wait_for_ready_workers(self, min_count: int) -> None:
        self.workers[0].wait_until(lambda: sum(worker.is_ready() for worker in self.workers) >= min_count)
        for worker in self.workers:
            if worker.process.poll() is not None:
                raise RuntimeError(f"a worker exited unexpectedly:\n{worker.log}")

    def _choose_worker(self) -> WorkerProcess:
        ready = [worker for worker in self.workers if worker.is_ready()]
        return self._rng.choice(ready or self.workers)


def read_rows_from_disk(deployment: Deployment) -> dict[str, bytes]:
    """Stop the workers, and read each partition from the disk of its last owner."""
    deployment.wait_for_ready_workers(len(deployment.workers))
    worker_by_url = {worker.url: worker for worker in deployment.workers}
    reports = deployment.workers[0].get_json("/v1/workers")
    owners = {
        partition: worker_by_url[report["url"]] for report in reports for partition in report["status"]["partitions"]
    }
    for worker in deployment.workers:
        worker.process.terminate()
    for worker in deployment.workers:
        worker.process.wait()
    rows: dict[str, bytes] = {}
    for partition, worker in owners.items():
        (path,) = worker.state_directory.rglob(f"profiles-{partition}.db")
        rows |= audit.read_rocksdb_rows(path)
    return rows


def find_stale_lists(
    deployment: Deployment,
    published: dict[str, list[Recommendation | None]],
    expected: dict[str, bytes],
    withdrawn_ids: list[str],
    campaign: Campaign,
    placement: str | None,
) -> set[str]:
    """Users whose last list differs from the live model's for their expected row, or lacks the highest sequence.

    A list is not republished when an item outside it is withdrawn, so it may match any earlier state of the catalogue.
    """
    placements, unmatched = {PLACEMENT_NAME: Placement(**PLACEMENT_SETTINGS)}, set(expected)
    engine = Engine(deployment.registry.load_live_bundle(), Rules(), placements, CampaignFold([campaign]))
    for withdrawn_id in (None, *withdrawn_ids):
        engine.catalogue.upsert_items([Item(withdrawn_id, available=False)] if withdrawn_id else [])
        users = sorted(unmatched & published.keys())
        requests = [Request(user_id, placement=placement) for user_id in users]
        for expected_list in engine.recommend(users, [expected[user_id] for user_id in users], requests):
            lists = published[expected_list.user_id]
            expected_list.sequence = max(
                (recommendation.sequence for recommendation in lists if recommendation), default=0
            )
            if expected_list == lists[-1]:
                unmatched.remove(expected_list.user_id)
    return unmatched


def count_wrong_availabilities(deployment: Deployment, item_ids: list[str], withdrawn_ids: list[str]) -> int:
    """The number of items with the wrong `available` flag, summed over every worker's catalogue."""
    query = urlencode([("id", item_id) for item_id in item_ids])
    items = [item for worker in deployment.workers for item in worker.get_json(f"/v1/items?{query}")]
    assert len(items) == len(item_ids) * len(deployment.workers)
    return sum((item.get("available") is False) != (item["item_id"] in withdrawn_ids) for item in items)


def wait_until_idle(deployment: Deployment, timeout_s: float) -> None:
    """Wait until all input is committed and the lists outdated by the last swap and withdrawal are republished."""
    live_version = deployment.registry.read_pointer().live

    def is_idle() -> bool:
        metrics = [worker.get_metrics() for worker in deployment.workers]
        return (
            all(report["model"] == live_version for report in deployment.workers[0].get_json("/v1/workers"))
            and sum(values["tripcast_partitions"] for values in metrics) == PARTITION_COUNT
            and not any(values["tripcast_sweep_partitions"] for values in metrics)
        )

    deployment.workers[0].wait_until(
        lambda: audit.count_uncommitted(deployment.cluster, deployment.topics) == 0 and is_idle(), timeout_s
    )


def check_outcome(
    deployment: Deployment, scenario: Scenario, item_ids: list[str], withdrawn_ids: list[str], campaign: Campaign
) -> dict[str, int]:
    wrong_availability_count = count_wrong_availabilities(deployment, item_ids, withdrawn_ids)
    tables = read_rows_from_disk(deployment), audit.read_changelog_rows(deployment.cluster, deployment.topics)
    pushed = audit.read_recommendations(deployment.cluster, deployment.topics, "feeds")
    published_by_placement = {
        None: audit.read_recommendations(deployment.cluster, deployment.topics),
        PLACEMENT_NAME: {key.removeprefix(f"{PLACEMENT_NAME}:"): lists for key, lists in pushed.items()},
    }
    expected = audit.compute_expected_rows(scenario.surviving_events)
    last_lists = [
        lists[-1] for published in published_by_placement.values() for lists in published.values() if lists[-1]
    ]
    mismatched_users, stale_users = set(), set()
    undeleted_users = scenario.erased_users & {recommendation.user_id for recommendation in last_lists}
    for rows in tables:
        mismatched_users |= audit.find_mismatched_users(
            {user_id: rows[user_id] for user_id in rows.keys() - scenario.erased_users}, expected
        )
        undeleted_users |= {
            user_id
            for user_id in scenario.erased_users
            if user_id not in rows or not profile_rows.is_erased(rows[user_id])
        }
    for placement, published in published_by_placement.items():
        stale_users |= find_stale_lists(deployment, published, expected, withdrawn_ids, campaign, placement)
    users_with_withdrawn_items = {
        recommendation.user_id
        for recommendation in last_lists
        if any(pick.item_id in withdrawn_ids for pick in recommendation.items)
    }
    failures = dict(
        zip(CHECKS, (mismatched_users, stale_users, users_with_withdrawn_items, undeleted_users), strict=True)
    )
    for check, users in failures.items():
        for user_id in sorted(users)[:3]:
            print(f"{check}: {user_id}, partition {compute_partition(user_id, PARTITION_COUNT)}")
    counts = {check: len(users) for check, users in failures.items()}
    return counts | {"withdrawn_offered": len(users_with_withdrawn_items) + wrong_availability_count}


def make_campaign(version: int, items: Sequence[Item]) -> Campaign:
    """Each version pins another item."""
    return Campaign(
        "pin", version, action="pin", position=2, filter={"field": "item_id", "eq": items[-version].item_id}
    )


def run_chaos(
    directory: Path,
    seed: int,
    event_count: int,
    fault_count: int,
    models_directory: Path | None,
    disabled_safeguard: str | None = None,
) -> dict:
    rng, started_at = random.Random(seed), time.monotonic()
    schedule = (list(FAULT_DURATIONS_S) * fault_count)[:fault_count]
    rng.shuffle(schedule)
    with ExitStack() as stack, ThreadPoolExecutor(1) as executor:
        deployment, bundle = (
            Deployment(directory, stack, rng, disabled_safeguard),
            load_or_train_model(models_directory, directory),
        )
        Engine(bundle, Rules()).warm_up()  # otherwise, with an empty cache, all three workers would compile the kernels
        deployment.registry.add_bundle(bundle.with_lhrm_only())
        deployment.registry.promote_version(deployment.registry.add_bundle(bundle))
        for _ in range(3):
            deployment.add_worker()
        scenario = make_scenario(event_count, [item.item_id for item in bundle.items], rng)
        traffic = TrafficProducer(
            deployment.cluster.broker,
            deployment.topics,
            get_stream_partition_counts(deployment.cluster, deployment.topics),
            random.Random(seed),
        )
        popular_items = bundle.items[: 2 * fault_count]
        withdrawn_items, events = rng.sample(popular_items, fault_count), scenario.events
        traffic.send_campaign(campaign := make_campaign(1, bundle.items))
        traffic.send_items(popular_items)
        deployment.wait_for_ready_workers(3)
        for fault_index, fault in enumerate(schedule):
            deployment.wait_for_ready_workers(2)
            print(f"{time.monotonic() - started_at:5.0f} s  fault {fault_index + 1}: {fault}", flush=True)
            traffic.withdraw_item(withdrawn_items[fault_index])
            if fault == "swap":  # at any other time, republishing every list would repair the stale ones
                traffic.send_campaign(campaign := make_campaign(campaign.version + 1, bundle.items))
            fault_events = events[
                len(events) * fault_index // fault_count : len(events) * (fault_index + 1) // fault_count
            ]
            send_future = executor.submit(traffic.send_events, fault_events, FAULT_DURATIONS_S[fault])
            time.sleep(rng.uniform(0.2, 1))
            deployment.inject_fault(fault)
            send_future.result()
        traffic.flush_messages()
        deployment.wait_for_ready_workers(len(deployment.workers))
        with suppress(RuntimeError) if disabled_safeguard else nullcontext():  # a weakened worker may never catch up
            wait_until_idle(deployment, 60 if disabled_safeguard else 240)
        item_ids, withdrawn_ids = ([item.item_id for item in items] for items in (popular_items, withdrawn_items))
        outcome = check_outcome(deployment, scenario, item_ids, withdrawn_ids, campaign)
    return {
        "seed": seed,
        "without": disabled_safeguard,
        "brokers": BROKER_COUNT,
        "events": len(events),
        "users": len({event.user_id for event in events}),
        "erased_users": len(scenario.erased_users),
        "withdrawals": len(withdrawn_ids),
        "faults": len(schedule),
        "kinds": dict(sorted(Counter(schedule).items())),
        **outcome,
        "seconds": round(time.monotonic() - started_at),
    }
