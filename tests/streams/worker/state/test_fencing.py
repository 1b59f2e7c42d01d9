"""The broker's fencing of a superseded producer."""

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import ProducerFenced

from streams.worker.state.producer import FencingToken, PartitionBatch
from tests.fixtures.brokers import read_topic
from tests.fixtures.workers import run_with_producer


def test_an_old_owner_cannot_write_after_its_successor(cluster, topics):
    first_tp, second_tp = (TopicPartition(topics.get_name("changelog"), partition) for partition in range(2))

    async def scenario(producer):
        old_token, other_token = [FencingToken(await producer.allocate_producer_id(), 1) for _ in range(2)]
        await producer.send_batches([PartitionBatch(first_tp, [(b"user", b"old")], old_token)])
        new_token = FencingToken(old_token.producer_id, 2)
        await producer.send_batches([PartitionBatch(first_tp, [(b"user", b"new")], new_token)])
        with pytest.raises(ProducerFenced):
            await producer.send_batches([PartitionBatch(first_tp, [(b"user", b"stale")], old_token)])
        await producer.send_batches(
            [
                PartitionBatch(first_tp, [(b"user", b"newer")], new_token),
                PartitionBatch(second_tp, [(b"a", b"b")], other_token),
            ]
        )

    run_with_producer(cluster, scenario)
    assert [message.value for message in read_topic(cluster, first_tp.topic)] == [b"old", b"new", b"newer", b"b"]


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_messages_spanning_several_record_batches_arrive_complete_and_in_order(cluster, topics, compression):
    messages = [(b"%d" % index, None if index % 7 == 0 else bytes(2000)) for index in range(1500)]
    large_tp, small_tp = (TopicPartition(topics.get_name("changelog"), partition) for partition in range(2))

    async def scenario(producer):
        fencing_token = FencingToken(await producer.allocate_producer_id(), 1)
        return await producer.send_batches(
            [PartitionBatch(large_tp, messages, fencing_token), PartitionBatch(small_tp, messages[:3])]
        )

    assert run_with_producer(cluster, scenario, compression) == [1500, 3]
    assert [(message.key, message.value) for message in read_topic(cluster, large_tp.topic)] == messages + messages[:3]
