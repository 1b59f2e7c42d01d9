"""The adapters depend on private parts of Faust and aiokafka. These tests fail when those parts change.

After an upgrade, read each changed function, adjust the adapter, run the chaos seeds, and only then
update the digest here.
"""

import ast
import asyncio
import hashlib
import inspect
import pkgutil
import textwrap
from pathlib import Path

import pytest

import streams
from streams.worker.adapter import BatchApp
from streams.worker.state.table import ProfileTable

EXPECTED_SOURCE_DIGESTS = {
    "faust.app.base:App._new_consumer": "a0d344ac",
    "faust.app.base:App._on_partitions_assigned": "c9c5485e",
    "faust.app.base:App._on_partitions_revoked": "c1abd58d",
    "faust.app.base:App._stop_consumer": "96573acf",
    "faust.transport.consumer:Consumer._drain_messages": "7a5137c2",
    "faust.transport.consumer:Consumer.on_partitions_assigned": "c07feb11",
    "faust.transport.consumer:Consumer.on_partitions_revoked": "652177e7",
    "faust.tables.manager:TableManager": "f6eed128",
    "faust.stores.rocksdb:Store._db_for_partition": "abc42529",
    "faust.assignor.partition_assignor:PartitionAssignor._perform_assignment": "9fccf313",
    "aiokafka.consumer.fetcher:FetchResult": "d7db13f0",
    "aiokafka.consumer.fetcher:PartitionRecords": "3e117e02",
    "aiokafka.consumer.group_coordinator:GroupCoordinator._on_join_complete": "d078ca81",
    "aiokafka.consumer.group_coordinator:GroupCoordinator.ensure_active_group": "44c4b92c",
    "aiokafka.consumer.subscription_state:TopicPartitionState": "2b83334a",
    "aiokafka.producer.message_accumulator:MessageBatch": "4a46a90f",
    "aiokafka.producer.message_accumulator:MessageAccumulator._pop_batch": "6dc3d1b6",
    "aiokafka.producer.sender:Sender.start": "b9d733bc",
}


@pytest.mark.parametrize(("name", "expected_digest"), EXPECTED_SOURCE_DIGESTS.items())
def test_the_source_of_each_private_dependency_is_unchanged(name, expected_digest):
    source = textwrap.dedent(inspect.getsource(pkgutil.resolve_name(name)))
    assert hashlib.sha256(source.encode()).hexdigest()[:8] == expected_digest


def test_only_the_adapters_access_private_names_of_other_objects():
    def find_private_accesses(path):
        attributes = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute))
        private = (node for node in attributes if node.attr.startswith("_") and not node.attr.startswith("__"))
        return [node.attr for node in private if getattr(node.value, "id", None) != "self"]

    directory = Path(streams.__file__).parent / "worker"
    module_names = {path.stem for path in directory.rglob("*.py") if find_private_accesses(path)}
    assert module_names == {
        "adapter",
        "kafka_adapter",
    }


def test_rows_are_in_the_store_of_fausts_table(tmp_path):
    async def read_through_faust():
        profiles = BatchApp("group", tmp_path, "http://127.0.0.1:1", {}).Table(
            "profiles", key_type=bytes, value_type=bytes
        )
        table = ProfileTable(profiles, memory_mb=16)
        table.open_partition(3)
        table.write_changes(3, [(b"user", b"row")], offset=1)
        try:
            return profiles[b"user"]
        finally:
            table.close_all_except(())

    assert asyncio.run(read_through_faust()) == b"row"
