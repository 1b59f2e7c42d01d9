"""The textbook recommender as an ordinary Faust agent. usage: on_faust.py WORKLOAD [BROKER PREFIX STATE]"""

import sys
from pathlib import Path

import faust
import msgspec
import uvloop
from faust.stores.rocksdb import RocksDBOptions

from benchmarks.baselines.item_search import ItemSearch
from benchmarks.baselines.textbook import Recommender
from benchmarks.baselines.warm_state import fill_state_stores


def run_app(workload_directory: Path, broker: str, prefix: str, state_directory: str) -> None:
    model_directory = workload_directory / "peer-model"
    recommender = Recommender(model_directory, ItemSearch.load_fastest(model_directory).find_top_items)
    app = faust.App(
        prefix,
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=state_directory,
        key_serializer="raw",
        value_serializer="raw",  # msgspec is several times faster than Faust's own JSON codec.
        producer_linger=0.005,  # As librdkafka does for Quix Streams.
        stream_recovery_delay=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        loop=uvloop.new_event_loop(),
    )
    changelog = app.topic(f"{prefix}.changelog", key_serializer="raw", value_serializer="raw")
    profiles = app.Table("profiles", key_type=bytes, value_type=bytes, changelog_topic=changelog)
    recommendations = app.topic(f"{prefix}.recommendations")

    @app.agent(app.topic(f"{prefix}.behaviour", f"{prefix}.location", f"{prefix}.travel"))
    async def process_events(events):
        async for user_id, value in events.items():
            stored_profile = profiles.get(user_id)
            profile, recommendation = recommender.process_event(
                stored_profile and msgspec.json.decode(stored_profile), msgspec.json.decode(value)
            )
            profiles[user_id] = msgspec.json.encode(profile)
            await recommendations.send(key=user_id, value=msgspec.json.encode(recommendation))

    faust.Worker(app, loglevel="warning", loop=app.loop).execute_from_commandline()


if __name__ == "__main__":
    if sys.argv[2:]:
        run_app(Path(sys.argv[1]), *sys.argv[2:])
    else:
        fill_state_stores(
            Path(sys.argv[1]), "faust", "profiles.msgpack", RocksDBOptions(use_rocksdict=True).as_options()
        )
