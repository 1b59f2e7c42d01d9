"""librdkafka's in-process mock broker, for the demo: the Kafka protocol on loopback, in memory, with no setup."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_char_p, c_void_p

from confluent_kafka import cimpl

from streams.settings import ALL_STREAMS, TopicSettings

PARTITION_COUNT = 4
_PRODUCER = 0  # rd_kafka_type_t

# The Python binding cannot configure the mock broker, so this calls the functions of rdkafka_mock.h.
_library = ctypes.CDLL(cimpl.__file__)
_library.rd_kafka_conf_new.restype = _library.rd_kafka_new.restype = c_void_p
_library.rd_kafka_mock_cluster_new.restype = c_void_p
_library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p


@contextmanager
def run_embedded_broker(topics: TopicSettings) -> Iterator[str]:
    """Yield the `HOST:PORT` of a broker that has Tripcast's topics.

    It retains only the last few megabytes of each partition and has no admin API, so it cannot test durability.
    """
    error = ctypes.create_string_buffer(512)
    error_arguments = error, ctypes.c_size_t(len(error))
    config = c_void_p(_library.rd_kafka_conf_new())
    _library.rd_kafka_conf_set(config, b"log_level", b"0", *error_arguments)
    with ExitStack() as stack:
        if not (client := c_void_p(_library.rd_kafka_new(_PRODUCER, config, *error_arguments))):
            raise OSError(f"cannot start the embedded broker: {error.value.decode()}")
        stack.callback(_library.rd_kafka_destroy, client)
        if not (cluster := c_void_p(_library.rd_kafka_mock_cluster_new(client, 1))):
            raise OSError("the embedded broker cannot listen on the loopback interface")
        stack.callback(_library.rd_kafka_mock_cluster_destroy, cluster)
        # By default, a group's first member waits three seconds for others.
        _library.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0)
        for stream in ALL_STREAMS:
            _library.rd_kafka_mock_topic_create(cluster, topics.get_name(stream).encode(), PARTITION_COUNT, 1)
        yield _library.rd_kafka_mock_cluster_bootstraps(cluster).decode()
