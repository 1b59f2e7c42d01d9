"""The textbook recommender on Quix Streams' state and changelog. usage: on_quix.py WORKLOAD [BROKER PREFIX STATE]"""

import os
import sys
from pathlib import Path

from quixstreams import Application, State
from quixstreams.state.rocksdb import RocksDBOptions

from benchmarks.baselines.item_search import ItemSearch
from benchmarks.baselines.textbook import Recommender
from benchmarks.baselines.warm_state import fill_state_stores


def run_app(workload_directory: Path, broker: str, prefix: str, state_directory: str) -> None:
    model_directory = workload_directory / "peer-model"
    recommender = Recommender(model_directory, ItemSearch.load_fastest(model_directory).find_top_items)
    app = Application(
        broker,
        consumer_group=prefix,
        auto_offset_reset="earliest",
        state_dir=state_directory,
        # With several topics it fills a buffer first, so the defaults would delay every event by a second or more.
        consumer_poll_timeout=0.005,
        consumer_extra_config={"fetch.wait.max.ms": 10},
        loglevel="WARNING",
    )

    def process_event(event: dict, state: State) -> dict:
        profile, recommendation = recommender.process_event(state.get("profile"), event)
        state.set("profile", profile)
        return recommendation

    behaviour, location, travel = (
        app.dataframe(app.topic(f"{prefix}.{stream}")) for stream in ("behaviour", "location", "travel")
    )
    events = behaviour.concat(location).concat(travel)
    events.apply(process_event, stateful=True).to_topic(app.topic(f"{prefix}.recommendations"))
    if os.environ.get("PEER_TIME_ALIGNMENT") == "false":
        # `concat` makes a partition wait for all three topics, which adds delay. No public option disables that.
        app._dataframe_registry._requires_time_alignment = False
    app.run()


if __name__ == "__main__":
    if sys.argv[2:]:
        run_app(Path(sys.argv[1]), *sys.argv[2:])
    else:
        fill_state_stores(
            Path(sys.argv[1]), "quix", "profiles.msgpack", RocksDBOptions().to_options(), key_suffix=b'|"profile"'
        )
