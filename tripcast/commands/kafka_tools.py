"""The commands that work on Kafka's topics: `topics`, `repartition`, `replay`, `tail` and `archive`."""

import gc
import os
import sys
import time
from typing import Annotated, Literal

import typer

from model.errors import UserError
from tripcast.commands import Broker, Config, Data, load_settings_and_cluster

app = typer.Typer()


@app.command()
def topics(
    action: Annotated[
        Literal["create", "check", "print"], typer.Argument(help="Only `create` changes anything.")
    ] = "check",
    broker: Broker = None,
    partitions: Annotated[int | None, typer.Option(help="Partitions of new topics.", show_default=False)] = None,
    principal: Annotated[str, typer.Option(help="The principal in the printed ACLs.")] = "User:tripcast",
    config: Config = None,
) -> None:
    """Create the missing topics, check the existing ones, or print the topics and ACLs for an administrator.

    Exits with 1 if a topic has a problem.
    """
    from streams.kafka.topics import check_topics, create_topics
    from streams.tools.provisioning import format_provisioning_script

    settings, cluster = load_settings_and_cluster(config, broker=broker, topics={"partitions": partitions})
    if action == "print":
        print(
            *format_provisioning_script(settings.broker, settings.topics, settings.build_source_set(), principal),
            sep="\n",
        )
        return
    created_topics = create_topics(cluster, settings.topics) if action == "create" else []
    reports = check_topics(cluster, settings.topics)
    width = max(len(report.name) for report in reports)
    for report in reports:
        state = f"PROBLEM: {report.problem}" if report.problem else "created" if report.name in created_topics else "ok"
        print(
            f"{report.name:{width}}  {report.partition_count:3} partitions  {state}",
            *filter(None, [report.note]),
            sep="; ",
        )
    if any(report.problem for report in reports):
        raise typer.Exit(1)


@app.command()
def repartition(
    partitions: Annotated[int, typer.Option(min=1, max=10_000, help="The table's new partition count.")],
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Add partitions to the table, keeping every profile and deletion. Stop the workers first."""
    from streams.tools.repartition import repartition_table as repartition_table
    from tripcast.terminal import make_progress_printer

    settings, cluster = load_settings_and_cluster(config, broker=broker)
    report = repartition_table(cluster, settings.topics, partitions, make_progress_printer())
    print(f"grew {', '.join(report.grown_topics) or 'no topic'}")
    print(f"moved {report.moved_count:,} of {report.row_count:,} rows; the table has {partitions} partitions")


@app.command()
def replay(
    data: Data = None,
    broker: Broker = None,
    rate: Annotated[float | None, typer.Option(min=0.01, help="Records per second.  [default: unlimited]")] = None,
    stream: Annotated[list[str] | None, typer.Option(help="Only this stream; may be repeated.")] = None,
    since: Annotated[str | None, typer.Option(help="Skip events before this time (Unix or ISO 8601).")] = None,
    until: Annotated[str | None, typer.Option(help="Skip events at or after this time.")] = None,
    config: Config = None,
) -> None:
    """Publish a data directory to the topics, in timestamp order."""
    from rich.console import Console

    from offline.data.data_directory import DataDirectory
    from offline.data.record_chunks import read_period_chunks
    from streams.kafka.sender import open_sender
    from streams.kafka.topics import get_stream_partition_counts
    from streams.settings import INPUT_STREAMS
    from streams.tools.replay import replay_chunks

    settings, cluster = load_settings_and_cluster(config, broker=broker, data=data)
    if unknown_streams := set(stream or ()) - set(INPUT_STREAMS):
        raise UserError(f"no input stream is called {min(unknown_streams)!r}; choose from {', '.join(INPUT_STREAMS)}")
    start_ms, end_ms = _parse_time_option("--since", since, 0), _parse_time_option("--until", until, sys.maxsize)
    data_directory = DataDirectory(settings.data, settings.sources)
    streams = [name for name in INPUT_STREAMS if data_directory.has_stream(name) and name in (stream or INPUT_STREAMS)]
    if not streams:
        raise UserError(f"{settings.data} has no file for {' or '.join(stream or INPUT_STREAMS)}")
    get_stream_partition_counts(cluster, settings.topics, required=streams)

    chunks = ((name, chunk) for name in streams for chunk in read_period_chunks(data_directory, name, start_ms, end_ms))
    started_at = time.monotonic()
    with open_sender(cluster, settings.topics) as sender, Console(stderr=True).status("reading") as status:
        sent_counts = replay_chunks(sender, chunks, rate, lambda count: status.update(f"{count:,} sent"))
    for name in streams:
        print(f"{settings.topics.get_name(name)}: {sent_counts[name]:,}")
    accepted_count, rejected_count = data_directory.statistics.accepted_count, data_directory.statistics.rejected_count
    skipped_count = accepted_count - sent_counts.total()
    counts = f"{sent_counts.total():,} sent, {skipped_count:,} outside the period, {rejected_count:,} refused"
    print(f"{accepted_count + rejected_count:,} rows in {time.monotonic() - started_at:.1f} s: {counts}")


@app.command()
def tail(
    stream: Annotated[str, typer.Argument(help="Such as recommendations or dead-letter.")] = "recommendations",
    broker: Broker = None,
    user: Annotated[str | None, typer.Option(help="Only messages with this key, or this user's feeds.")] = None,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest message.")] = False,
    no_follow: Annotated[bool, typer.Option("--no-follow", help="Print what the topic holds, then stop.")] = False,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after this many messages.")] = None,
    config: Config = None,
) -> None:
    """Print a topic's messages as they arrive, one JSON line each."""
    from contextlib import closing

    from streams.kafka.topics import get_stream_partition_counts
    from streams.settings import LIST_STREAMS
    from streams.tools.tail import follow_topics, format_message, is_selected, read_topic_batches

    settings, cluster = load_settings_and_cluster(config, broker=broker)
    if stream == "changelog":
        raise UserError("the changelog is binary; a worker's HTTP API shows a user's profile")
    get_stream_partition_counts(cluster, settings.topics, required=[stream])
    topic, key = settings.topics.get_name(stream), os.fsencode(user) if user else None
    has_schemas = settings.schema_registry.url and stream in LIST_STREAMS
    registry = settings.build_source_set().registry if has_schemas else None
    with closing(
        read_topic_batches(cluster, topic) if no_follow else follow_topics(cluster, [topic], from_start)
    ) as batches:
        remaining_count = limit or sys.maxsize
        for batch in batches:
            if messages := [message for message in batch if is_selected(stream, message.key, key)][:remaining_count]:
                print("\n".join(format_message(message, registry) for message in messages), flush=True)
            if not (remaining_count := remaining_count - len(messages)):
                break


@app.command()
def archive(data: Data = None, broker: Broker = None, config: Config = None) -> None:
    """Copy the topics' new messages into a data directory of daily Parquet parts."""
    from streams.archive.copying import archive_topics as copy_topics

    settings, cluster = load_settings_and_cluster(config, broker=broker, data=data)
    sources = settings.build_source_set()
    gc.set_threshold(100_000)  # Each buffered message holds several objects, which collections would traverse.
    print(copy_topics(cluster, settings.topics, settings.data, settings.archive, source_set=sources).format_summary())


def _parse_time_option(option: str, text: str | None, default_ms: int) -> int:
    from model.records.fields import parse_timestamp_ms

    try:
        return default_ms if text is None else parse_timestamp_ms(text)
    except ValueError as error:
        raise UserError(f"{option}: {error}") from None
