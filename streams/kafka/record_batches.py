"""Encodes messages as Kafka record batches of format 2, with no call per record and with the CPU's CRC instruction."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from functools import partial
from itertools import accumulate, chain
from typing import Any, NamedTuple

import lz4.frame
import numpy as np
from crc32c import crc32c

from model.kernels.jit import jit_inline, jit_kernel
from model.kernels.memory import copy_array

Message = tuple[bytes | None, bytes | None]  # key, value

# Base offset, length, leader epoch, format and checksum. The checksum covers everything after it.
_PREFIX = struct.Struct(">qiibI")
# Attributes, last offset delta, first and last timestamp, producer id, epoch, sequence and record count.
_HEADER = struct.Struct(">hiqqqhii")
HEADER_BYTES = _PREFIX.size + _HEADER.size
MAX_RECORD_OVERHEAD_BYTES = 23  # four varints of 32 bits, attributes, timestamp delta and header count
_LENGTH_END, _FORMAT = 12, 2
_CODECS: dict[str, tuple[int, Callable[[Any], bytes]]] = {
    "lz4": (3, partial(lz4.frame.compress, block_linked=False, store_size=False)),  # brokers refuse linked blocks
    "zstd": (4, partial(zstd.compress, level=1)),
}


class ProducerState(NamedTuple):
    """The defaults are those of a producer without idempotence."""

    producer_id: int = -1
    epoch: int = -1
    sequence: int = -1


def compute_batch_spans(message_sizes: Iterable[int], max_bytes: int) -> Iterator[tuple[int, int]]:
    """The start and end index of each batch whose records fit `max_bytes`. A larger record is a batch of its own."""
    offsets, start = list(accumulate((size + MAX_RECORD_OVERHEAD_BYTES for size in message_sizes), initial=0)), 0
    while start < len(offsets) - 1:
        end = max(bisect_right(offsets, offsets[start] + max_bytes) - 1, start + 1)
        yield start, end
        start = end


def encode_record_batch(
    messages: Sequence[Message], timestamp_ms: int, producer_state: ProducerState, compression: str = "none"
) -> memoryview:
    """One batch of all `messages`, which must not be empty."""
    parts: list[Any] = list(chain.from_iterable(messages))
    try:
        content, lengths = b"".join(parts), np.fromiter(map(len, parts), np.int64, len(parts))
    except TypeError:  # a null key or value, whose length is -1
        content = b"".join(filter(None, parts))
        lengths = np.array([-1 if part is None else len(part) for part in parts], np.int64)
    buffer = np.empty(HEADER_BYTES + len(content) + MAX_RECORD_OVERHEAD_BYTES * len(messages), np.uint8)
    batch = buffer.data[: _write_records(np.frombuffer(content, np.uint8), lengths, buffer)]
    codec_id = 0
    if compression != "none":
        codec_id, compress = _CODECS[compression]
        batch = memoryview(bytearray(HEADER_BYTES) + compress(batch[HEADER_BYTES:]))
    count = len(messages)
    _HEADER.pack_into(batch, _PREFIX.size, codec_id, count - 1, timestamp_ms, timestamp_ms, *producer_state, count)
    _PREFIX.pack_into(batch, 0, 0, len(batch) - _LENGTH_END, -1, _FORMAT, crc32c(batch[_PREFIX.size :]))
    return batch


@jit_inline
def _count_varint_bytes(value: int) -> int:
    return 1 + (value >= 1 << 6) + (value >= 1 << 13) + (value >= 1 << 20) + (value >= 1 << 27)


@jit_inline
def _write_varint(value: int, out: np.ndarray, offset: int) -> int:
    remainder = value << 1 ^ value >> 63  # zigzag encoding
    while remainder > 0x7F:
        out[offset] = remainder & 0x7F | 0x80
        remainder, offset = remainder >> 7, offset + 1
    out[offset] = remainder
    return offset + 1


@jit_kernel
def _write_records(content: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> int:
    """Write a record for each key and value in `content` after the batch's header, and return the end offset."""
    source, offset = 0, HEADER_BYTES
    for record_index in range(len(lengths) // 2):
        record_lengths = lengths[2 * record_index : 2 * record_index + 2]
        size = 3 + _count_varint_bytes(record_index)
        for length in record_lengths:
            size += _count_varint_bytes(length) + max(length, 0)
        offset = _write_varint(size, out, offset)
        out[offset] = out[offset + 1] = 0  # attributes and timestamp delta
        offset = _write_varint(record_index, out, offset + 2)
        for length in record_lengths:
            end = source + max(length, 0)
            source, offset = end, copy_array(content[source:end], out, _write_varint(length, out, offset))
        offset = _write_varint(0, out, offset)  # header count
    return offset
