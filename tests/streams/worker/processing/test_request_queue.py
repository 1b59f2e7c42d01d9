from collections import deque

import pytest
from aiokafka import TopicPartition

from model.records.record_types import Request
from model.settings import Placement, Rules
from streams.worker.processing import request_queue
from streams.worker.processing.forwarding import MessageSource
from streams.worker.processing.routing import DecodedFetch, PendingRequest


@pytest.mark.parametrize(
    ("fields", "chunk_size", "request_count"),
    [
        ({}, 16, 4000),
        ({"k": 10, "include": list(map(str, range(990)))}, 2, 80),
        ({"k": 10, "page": 100}, 2, 80),
        ({"placement": "wide"}, 1, 40),
    ],
)
def test_a_batch_takes_fewer_requests_the_more_items_they_need(fields, chunk_size, request_count, monkeypatch):
    monkeypatch.setattr(request_queue, "_TIME_BUDGET_S", 3600)
    queue = request_queue.RequestQueue(lambda *_: None, Rules(), {"wide": Placement(k=500, fields=("a", "b", "c"))})
    requests = deque([PendingRequest(Request("ada", **fields), MessageSource("requests", 0, 0))] * 5000)
    queue.add_fetch(DecodedFetch(TopicPartition("requests", 0), 5000, 5000, False, requests=requests))
    chunks = list(queue.take_chunks())
    assert ({len(chunk) for chunk in chunks}, sum(map(len, chunks))) == ({chunk_size}, request_count)
