"""Acquiring a partition lease, without the rest of the worker."""

import asyncio

import msgspec
import pytest
from aiokafka.errors import ProducerFenced

from model.errors import UserError
from streams.kafka.changelog_format import EPOCH_KEY, LEASE_KEY, EpochRecord, LeaseRecord
from streams.local_broker.embedded import run_embedded_broker
from streams.worker.adapter import BatchApp
from streams.worker.state.changelog import MAX_EPOCH, Changelog
from streams.worker.state.producer import BatchProducer, PartitionBatch
from streams.worker.state.table import ProfileTable


@pytest.fixture
def run_with_owners(cluster, topics, tmp_path):
    """Runs a scenario with two competing owners of partition 0, each with its own state directory."""

    async def run_scenario(scenario, broker):
        connection = {"bootstrap_servers": broker}
        producer = BatchProducer(connection, "none", 60)
        apps = [BatchApp("group", tmp_path / name, "http://127.0.0.1:1", {}) for name in "ab"]
        tables = [ProfileTable(app.Table("profiles"), memory_mb=16) for app in apps]
        try:
            async with producer.kafka:
                await scenario(
                    *(Changelog(topics.get_name("changelog"), 4, 4, table, producer, connection) for table in tables)
                )
        finally:
            for table in tables:
                table.close_all_except(())

    return lambda scenario, broker=cluster.broker: asyncio.run(run_scenario(scenario, broker))


async def acquire_and_write(owner, messages):
    """Return the lease, and whether the changelog was new. `messages` do not reach the owner's database."""
    new_partitions = []

    async def on_new_changelog(partition):
        new_partitions.append(partition)

    lease = await owner.acquire_lease(0, on_new_changelog)
    await owner.producer.send_batches([PartitionBatch(lease.tp, messages, lease.fencing_token)])
    return lease, bool(new_partitions)


def test_a_returning_owner_catches_up_and_continues_the_sequence(run_with_owners):
    async def scenario(owner_a, owner_b):
        first, was_new = await acquire_and_write(owner_a, [(b"kept", b"1"), (b"changed", b"1"), (b"expired", b"1")])
        second, is_new = await acquire_and_write(owner_b, [(b"changed", b"2"), (b"expired", None)])
        third, _ = await acquire_and_write(owner_a, [])
        assert (was_new, is_new) == (True, False)
        assert owner_a.table.scan_rows(0, b"", 10) == ([b"changed", b"kept"], [b"2", b"1"])
        assert first.sequence < second.sequence < third.sequence

    run_with_owners(scenario)


def test_sequences_keep_increasing_under_an_owner_whose_clock_is_behind(run_with_owners):
    async def scenario(owner_a, owner_b):
        ahead, _ = await acquire_and_write(owner_a, [])
        assert ahead.reserve_sequences() is None
        ahead.sequence += 10**12
        await owner_a.producer.send_batches(
            [PartitionBatch(ahead.tp, [(LEASE_KEY, ahead.reserve_sequences())], ahead.fencing_token)]
        )
        behind, _ = await acquire_and_write(owner_b, [])
        assert behind.sequence > ahead.sequence + 400_000

    run_with_owners(scenario)


@pytest.mark.parametrize(
    ("lease_record", "cause"),
    [(LeaseRecord(3, 4, 0), "has format 3"), (LeaseRecord(1, 2, 0), "went from 2 to 4 partitions")],
)
def test_a_changelog_with_an_incompatible_lease_record_is_rejected(run_with_owners, lease_record, cause):
    async def scenario(owner_a, owner_b):
        await acquire_and_write(owner_a, [(LEASE_KEY, msgspec.json.encode(lease_record))])
        with pytest.raises(UserError, match=cause):
            await acquire_and_write(owner_b, [])

    run_with_owners(scenario)


@pytest.mark.parametrize("first_epoch", [1, MAX_EPOCH - 2])
def test_each_lease_fences_the_previous_one_even_at_the_maximum_epoch(run_with_owners, first_epoch):
    async def scenario(owner_a, owner_b):
        lease, _ = await acquire_and_write(owner_a, [(b"user", b"0")])
        epoch = msgspec.json.encode(EpochRecord(lease.fencing_token.producer_id, first_epoch, ""))
        await owner_a.producer.send_batches([PartitionBatch(lease.tp, [(EPOCH_KEY, epoch)], lease.fencing_token)])
        for owner in (owner_b, owner_a, owner_b):
            previous, (lease, _) = lease, await acquire_and_write(owner, [(b"user", b"new")])
            with pytest.raises(ProducerFenced):
                await owner_a.producer.send_batches(
                    [PartitionBatch(previous.tp, [(b"user", b"stale")], previous.fencing_token)]
                )

    run_with_owners(scenario)


def test_a_broker_that_ignores_epochs_is_rejected(run_with_owners, topics):
    async def scenario(owner_a, _):
        with pytest.raises(UserError, match="outdated producer epoch"):
            await acquire_and_write(owner_a, [(b"user", b"row")])

    with run_embedded_broker(topics) as address:
        run_with_owners(scenario, address)
