"""Sends a user's events, a campaign and a request: `python examples/producer.py HOST:PORT [PREFIX]`."""

import json
import sys
import time

from kafka import KafkaProducer


def main(broker: str, prefix: str = "tripcast") -> None:
    now = time.time()
    records = {
        "behaviour": {"user_id": "ada", "item_id": "p7", "ts": now, "action": "buy", "category": "ski gear"},
        "location": {"user_id": "ada", "ts": now, "lat": 51.5074, "lon": -0.1278},
        "campaigns": {
            "campaign_id": "gold-ski",
            "ts": now,
            "action": "boost",
            "filter": {"field": "topic", "eq": "ski"},
            "audience": {"field": "tier", "eq": "gold"},
            "end": now + 3600,
        },
        "requests": {
            "user_id": "ada",
            "request_id": "home-page",
            "k": 5,
            "filter": {"and": [{"field": "price", "lte": 300}, {"not": {"field": "topic", "eq": "hotel"}}]},
            "fields": ["title", "price"],
        },
    }
    producer = KafkaProducer(bootstrap_servers=broker)
    for stream, record in records.items():
        # A campaign's key is its id. For other records any key works, but the user id avoids forwarding.
        key = str(record.get("campaign_id") or record["user_id"]).encode()
        future = producer.send(f"{prefix}.{stream}", json.dumps(record).encode(), key=key)
        future.get(timeout=30)  # raises if the broker did not acknowledge it
    producer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
