import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record import MemoryRecords, MemoryRecordsBuilder

from streams.kafka import fetch_decoding

PARTITION = TopicPartition("travel", 3)
OPTIONAL_BYTES = st.none() | st.sampled_from([b"", b"a", b"abc" * 100])
RECORDS = st.tuples(
    st.sampled_from([-1, 0, 1_700_000_000_000]), OPTIONAL_BYTES, OPTIONAL_BYTES, st.sampled_from([[], [("h", b"1")]])
)


def encode_batch(records, compression_type=0):
    builder = MemoryRecordsBuilder(2, compression_type, batch_size=1 << 20)
    for record in records:
        builder.append(*record)
        builder.skip(1)  # as compaction does
    builder.close()
    return bytes(builder.buffer())


def list_records_and_positions(unpack, buffer):
    fetch = Fetcher.PartitionRecords(0, PARTITION, MemoryRecords(b""))
    records = unpack(fetch, PARTITION, MemoryRecords(buffer), None, None)
    return [(record[:9], fetch.next_fetch_offset) for record in records], fetch.next_fetch_offset, bool(fetch)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.lists(RECORDS, min_size=1, max_size=4), st.integers(0, 4)), max_size=3))
def test_the_compiled_decoder_gives_the_records_and_positions_of_kafka_python(batches):
    buffer = b"".join(encode_batch(*batch) for batch in batches) + b"\0" * 5  # a fetch may end within a batch
    expected = list_records_and_positions(fetch_decoding._unpack_in_python, buffer)
    assert list_records_and_positions(fetch_decoding.unpack_records, buffer) == expected


def test_a_batch_with_a_wrong_checksum_is_rejected():
    buffer = encode_batch([(0, b"key", b"value")]).replace(b"value", b"VALUE")
    with pytest.raises(CorruptRecordError):
        list_records_and_positions(fetch_decoding.unpack_records, buffer)
