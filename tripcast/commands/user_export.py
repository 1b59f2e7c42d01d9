"""`tripcast export-user`: all stored data of one user."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tripcast.commands import Broker, Config, Data, Models

if TYPE_CHECKING:
    from model.storage.locations import Location

app = typer.Typer()


@app.command()
def export_user(
    user_id: Annotated[str, typer.Argument(help="The user's id.")],
    broker: Broker = None,
    data: Data = None,
    models: Models = None,
    config: Config = None,
) -> None:
    """Print everything that the table, Tripcast's own topics and the archive hold on one user, as JSON."""
    import msgspec

    from model.errors import UserError
    from streams.archive import user_export
    from streams.kafka.clients import Cluster
    from streams.kafka.topics import get_stream_partition_counts
    from streams.settings import INTERNAL_STREAMS, OUTPUT_STREAMS
    from tripcast.settings import load_settings

    settings = load_settings(config, broker=broker, data=data, models=models)
    if data is not None and not settings.data.is_dir():
        raise UserError(f"the data directory {settings.data} does not exist")
    if not (settings.data / ".archive").is_dir():
        print(f"warning: {settings.data} holds no archive; if there is one, pass it with --data", file=sys.stderr)
    cluster = Cluster(settings.broker, settings.kafka)
    get_stream_partition_counts(cluster, settings.topics, required=[*OUTPUT_STREAMS, *INTERNAL_STREAMS])
    profile_row, feed_rows = user_export.read_stored_rows(cluster, settings.topics, user_id)
    export = {
        "user_id": user_id,
        "profile": profile_row and _describe_profile_row(profile_row, feed_rows, settings.models),
        "topics": user_export.read_topic_records(
            cluster, settings.topics, settings.build_source_set().registry, user_id
        ),
        "archive": user_export.read_archived_rows(settings.data, user_id),
    }
    print(msgspec.json.format(msgspec.json.encode(export)).decode())


def _describe_profile_row(profile_row: bytes, feed_rows: dict[str, bytes], models_directory: Location) -> Any:
    from model.artifacts.registry import Registry
    from model.context.catalogue import Catalogue
    from model.profile_view import describe_stored_row

    registry = Registry(models_directory)
    if registry.read_pointer().live is None:
        print(f"warning: {models_directory} has no live model, so items and categories stay hashes", file=sys.stderr)
        catalogue, category_names = None, {}
    else:
        bundle = registry.load_live_bundle()
        catalogue, category_names = Catalogue(bundle), bundle.category_names
    return describe_stored_row(profile_row, catalogue, category_names) | {
        "last_placement_lists": {
            placement: describe_stored_row(feed_row, catalogue, {})["last_list"]
            for placement, feed_row in feed_rows.items()
        }
    }
