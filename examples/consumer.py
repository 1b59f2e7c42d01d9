"""Prints each user's newest lists, and responses to requests: `python examples/consumer.py HOST:PORT [PREFIX]`."""

import json
import sys

from kafka import KafkaConsumer


def main(broker: str, prefix: str = "tripcast") -> None:
    last_sequences: dict[tuple[str, bytes], int] = {}
    # The key of a placement's pushed feed is `<placement>:<user id>`, and that of the other topics is the user id.
    topics = [f"{prefix}.{stream}" for stream in ("recommendations", "feeds", "responses")]
    for message in KafkaConsumer(*topics, bootstrap_servers=broker, auto_offset_reset="earliest"):
        if message.value is None:
            if message.key != b"__tripcast_heartbeat__":
                print(f"{message.key.decode()!r} was erased: delete the stored list", flush=True)
            continue
        recommendation = json.loads(message.value)
        if message.topic != f"{prefix}.responses":
            # After a failover a list can be duplicated or arrive out of order.
            if recommendation["sequence"] <= last_sequences.get((message.topic, message.key), -1):
                continue
            last_sequences[message.topic, message.key] = recommendation["sequence"]
        item_ids = [item["item_id"] for item in recommendation["items"]]
        name = recommendation.get("request_id") or recommendation.get("placement", "newest")
        print(f"{recommendation['user_id']!r} {name!r}: {item_ids}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
