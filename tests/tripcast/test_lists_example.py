"""Runs the commands of the example in docs/lists.md on Apache Kafka, and checks the results that the page states."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import polars as pl
from jsonschema import Draft202012Validator

from tests.fixtures.brokers import make_unique_topics, run_command
from tests.support.audit import count_uncommitted
from tests.support.workers import WorkerProcess

ROOT = Path(__file__).parents[2]


def read_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/lists.md").read_text(), re.DOTALL)


def get_item_ids(recommendation):
    return [pick["item_id"] for pick in recommendation["items"]]


def test_the_home_feed_the_reranked_search_and_the_email_export(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/site", tmp_path / "site"))
    assert read_blocks("toml") == [Path("tripcast.toml").read_text()]
    commands = list(map(shlex.split, re.split(r"\n(?=\S)", "".join(read_blocks("sh")))))
    *set_up, start_worker, put_campaign, get_home, tail_feeds, get_page, search, diagnose, export = commands
    topics = make_unique_topics()

    def run_tripcast(command):
        result = run_command(cluster, topics, *command[1:], TRIPCAST_TOPICS__PARTITIONS=str(topics.partitions))
        assert (command[0], result.exit_code) == ("tripcast", 0), result.output
        return result.stdout

    def run_curl(command):
        arguments = [argument.replace("localhost:8750", worker.url) for argument in command]
        return json.loads(subprocess.run([*arguments, "--fail"], capture_output=True, check=True).stdout)

    for command in set_up:
        run_tripcast(command)
    assert start_worker == ["tripcast", "worker", "&"]
    with WorkerProcess(cluster.broker, topics, Path("models"), tmp_path / "state") as worker:
        worker.wait_until_ready().wait_until(lambda: count_uncommitted(cluster, topics) == 0)
        run_curl(put_campaign)
        home = run_curl(get_home)
        pinned, documented = home["items"][1], json.loads(*read_blocks("json"))
        assert [pick.get("promoted") for pick in home["items"]] == [None, True, None, None]
        assert pinned["item_id"].startswith("rome-")
        assert (pinned.keys() - {"reason_params"}, pinned["fields"].keys()) == (
            documented.keys() - {"reason_params"},
            documented["fields"].keys(),
        )
        Draft202012Validator(json.loads((ROOT / "schemas/feeds.schema.json").read_text())).validate(home)

        def is_pushed():
            return any(json.loads(line)["items"] == home["items"] for line in run_tripcast(tail_feeds).splitlines())

        worker.wait_until(is_pushed)
        item_ids = get_item_ids(home) + get_item_ids(run_curl(get_page))
        assert len(set(item_ids) - {"alps-2", "faro-3"}) == 8

        results = run_curl(search)
        assert (get_item_ids(results), results["unknown_ids"]) == (["crete-1", "alps-1"], ["oslo-9"])
        assert run_curl(diagnose)["rule"] == "dismissed"

    run_tripcast(export)
    emails = {row["user_id"]: set(get_item_ids(row)) for row in pl.read_parquet("email.parquet").to_dicts()}
    assert emails.keys() == {"ada", "bob", "cleo", "dan"}
    assert emails["ada"] == {"faro-1", "crete-2", "rome-2"}
    assert emails["bob"] == {"crete-1", "alps-1", "rome-1"}
