"""The encoder is compared with kafka-python's decoder. Every worker test also passes its output to a broker."""

import pytest
from aiokafka.protocol import produce
from aiokafka.protocol.struct import Struct
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch

from streams.kafka.record_batches import HEADER_BYTES, MAX_RECORD_OVERHEAD_BYTES, ProducerState, encode_record_batch
from streams.worker import kafka_adapter  # noqa: F401  (it replaces the encoder of produce requests)

# The lengths surround the limits of one-, two- and three-byte varints.
PARTS = st.none() | st.binary(max_size=70) | st.sampled_from([63, 64, 8185, 8191, 8192, 1 << 20]).map(bytes)


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(PARTS, PARTS), min_size=1, max_size=8))
@example([(b"%d" % index, b"") for index in range(8200)])
def test_a_batch_decodes_to_its_messages(compression, messages):
    content = encode_record_batch(messages, 1_700_000_000_000, ProducerState(2**40, 7, 2**31 - 9000), compression)
    batch = DefaultRecordBatch(bytes(content))
    assert batch.validate_crc()
    assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (2**40, 7, 2**31 - 9000)
    assert (batch.size_in_bytes, batch.last_offset_delta) == (len(content), len(messages) - 1)
    records = [(record.offset, record.timestamp, record.key, record.value) for record in batch]
    assert records == [(index, 1_700_000_000_000, *message) for index, message in enumerate(messages)]
    if compression == "none":
        sizes = (len(key or b"") + len(value or b"") + MAX_RECORD_OVERHEAD_BYTES for key, value in messages)
        assert len(content) <= HEADER_BYTES + sum(sizes)


@pytest.mark.parametrize("version", range(3, 8))
def test_a_produce_request_equals_aiokafkas_encoding(version):
    request_type = getattr(produce, f"ProduceRequest_v{version}")
    request = request_type(None, -1, 10_000, [("lists", [(0, b"first"), (7, b"")]), ("röws", [(3, b"third")])])
    assert request_type.encode is not Struct.encode
    assert request.encode() == Struct.encode(request)
