"""What is stored about a user, and what the export returns."""

import json

import polars as pl

from model.engine import Engine
from model.records.record_types import Near, Request, Travel, User
from model.settings import Rules
from streams.archive.copying import archive_topics
from streams.settings import INTERNAL_STREAMS, OUTPUT_STREAMS, ArchiveSettings
from tests.fixtures.brokers import read_topic, run_command
from tests.fixtures.harness import NOW_MS


def test_raw_coordinates_never_leave_their_input_topic(harness, bundle, tmp_path):
    lat, lon = 31.1932993, 121.4396019
    location = {"user_id": "private", "ts": NOW_MS, "lat": lat, "lon": lon}
    attributes = {"user_id": "private", "home_lat": lat, "work": {"position": [lat, lon]}, "pin": f"{lat},{lon}"}
    request = {"user_id": "private", "request_id": "near", "k": 500, "near": {"lat": lat, "lon": lon, "km": 12}}
    inputs = {
        "location": [location, location | {"ts": "soon"}, {"user_id": "private", "latE7": 311932993}],
        "users": [attributes, attributes | {"ts": f"{lat} {lon}"}],
        "requests": [request, request | {"k": 0}],
    }
    for stream, records in inputs.items():
        values = [json.dumps(record).encode() for record in records]
        values += [values[0][:-2], values[0].decode().encode("utf-16-le")]
        harness.produce_raw(stream, [{"value": value, "partition": index} for value in values for index in range(4)])
    assert harness.worker.get_json("/v1/users/private")["cell"] == "wtw37"
    (expected,) = Engine(bundle, Rules()).recommend(
        ["private"], [None], [Request("private", k=500, near=Near(lat, lon, 12))]
    )
    responses = [{pick.item_id for pick in response.items} for response in harness.read_responses("private")]
    assert len(responses) == 4 and all(response == responses[0] for response in responses)
    assert responses[0] == {pick.item_id for pick in expected.items} != set()

    archive_topics(harness.cluster, harness.topics, tmp_path, ArchiveSettings())
    written = [harness.worker.log.encode(), harness.worker.get("/v1/workers")[1]]
    written += [pl.read_parquet(part).write_ndjson().encode() for part in tmp_path.rglob("*.parquet")]
    written += [dead_letter.value or b"" for dead_letter in harness.read_dead_letters()]
    for stream in (*OUTPUT_STREAMS, *INTERNAL_STREAMS):
        written += [message.value or b"" for message in read_topic(harness.cluster, harness.topics.get_name(stream))]
    assert any(b"wtw37" in value for value in written)
    assert not any(digits in value.replace(b"\0", b"") for value in written for digits in (b"1932993", b"4396019"))


def test_the_export_has_a_users_table_row_messages_and_archived_rows(harness, bundle, models_dir, tmp_path):
    trip = bundle.items[5].item_id
    harness.send_records(
        Travel("subject", trip, NOW_MS, "book"), User("subject", attributes={"age": "25-34"}), Request("subject", "r")
    )
    harness.produce_raw("travel", [{"value": b'{"user_id": "subject", "ts": 1}'}])
    archive_topics(harness.cluster, harness.topics, tmp_path, ArchiveSettings())
    arguments = "--data", tmp_path, "--models", models_dir
    export = json.loads(run_command(harness.cluster, harness.topics, "export-user", "subject", *arguments).stdout)
    assert [(event["id"], event["action"]) for event in export["profile"]["events"]] == [(trip, "book")]
    assert export["profile"]["last_list"] == [pick.item_id for pick in harness.read_lists("subject")[-1].items]
    assert [entry["kind"] for entry in export["profile"]["hashed_entries"]] == ["attribute"]
    assert [response["request_id"] for response in export["topics"]["responses"]] == ["r"]
    assert [dead_letter["record"] for dead_letter in export["topics"]["dead-letter"]] == [
        {"user_id": "subject", "ts": 1}
    ]
    assert [row["age"] for row in export["archive"]["users"]] == ["25-34"]
    assert {row["user_id"] for rows in export["archive"].values() for row in rows} == {"subject"}
    unknown = json.loads(run_command(harness.cluster, harness.topics, "export-user", "nobody", *arguments).stdout)
    assert unknown["profile"] is None and not any([*unknown["topics"].values(), *unknown["archive"].values()])
