"""`replay` and `retrain --archive` apply the sources of the settings file."""

import json
import time

from model.artifacts.registry import Registry
from tests.fixtures.brokers import read_topic, run_command
from tests.fixtures.registries import create_source_topics
from tests.support.cli import FAST_TRAINING_ENV

NOW_S = int(time.time())


def write_config(directory, location):
    fields = '{ user_id = "value.Guest", item_id = "value.Hotel", ts = "value.At" }'
    (directory / "tripcast.toml").write_text(f'[sources.stays]\nstream = "travel"\n{location}\nfields = {fields}\n')
    return directory / "tripcast.toml"


def test_replay_sends_the_records_of_a_mapped_file(cluster, topics, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "stays.csv").write_text(f"Guest,Hotel,At\nana,ritz,{NOW_S}\n")
    run_command(
        cluster, topics, "replay", "--data", tmp_path / "data", "--config", write_config(tmp_path, 'files = "stays*"')
    )
    (message,) = read_topic(cluster, topics.get_name("travel"))
    assert (message.key, json.loads(message.value)["item_id"]) == (b"ana", "ritz")


def test_retrain_archives_a_mapped_topic(cluster, topics, tmp_path):
    source_topic = f"{topics.prefix}-stays"
    create_source_topics(cluster, {source_topic: 1})
    with cluster.open_producer() as producer:
        producer.send(source_topic, json.dumps({"Guest": "ana", "Hotel": "ritz", "At": NOW_S}).encode())
    options = "--data", tmp_path / "data", "--models", tmp_path / "models"
    config = write_config(tmp_path, f'topic = "{source_topic}"')
    run_command(cluster, topics, "retrain", "--archive", *options, "--config", config, **FAST_TRAINING_ENV)
    assert [item.item_id for item in Registry(tmp_path / "models").load_live_bundle().items] == ["ritz"]
