"""`tripcast campaigns`: lists and changes the campaigns on Kafka."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from model.errors import UserError
from tripcast.commands import Broker, Config, load_settings_and_cluster

app, campaigns_app = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(campaigns_app, name="campaigns", help="List, apply and delete campaigns. Needs no running worker.")


@campaigns_app.command("list")
def list_campaigns(
    active: Annotated[bool, typer.Option("--active", help="Only those whose period includes the present.")] = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Print each campaign as one JSON line, in the form that `apply` reads."""
    from model.records.codec import encode_record
    from streams.tools.campaigns import read_campaigns
    from streams.tools.tail import escape_control_characters

    settings, cluster = load_settings_and_cluster(config, broker=broker)
    fold = read_campaigns(cluster, settings.topics)
    for campaign in fold.get_active(time.time_ns() // 1_000_000) if active else fold:
        if not campaign.deleted:
            print(escape_control_characters(encode_record(campaign).decode()))


@campaigns_app.command("apply")
def apply_file(
    file: Annotated[Path, typer.Argument(help="File of campaigns: JSON lines, CSV or Parquet.")],
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Publish the new and changed campaigns of a file, or none if one is invalid or outdated."""
    from offline.data.data_directory import read_file
    from offline.data.normalization.read_statistics import ReadStatistics
    from streams.tools.campaigns import apply_campaigns
    from streams.tools.tail import escape_control_characters

    settings, cluster = load_settings_and_cluster(config, broker=broker)
    statistics = ReadStatistics()
    records = [record for chunk in read_file(file, "campaigns", statistics) for record in chunk]
    if statistics.rejected_count:
        raise UserError(f"nothing was applied: {file} has {statistics.rejected_count:,} invalid rows")
    for name in sorted({name for record in records for name in record.placements or ()} - settings.placements.keys()):
        print(f"warning: these settings define no placement {name!r}", file=sys.stderr)
    for campaign_id, is_changed in apply_campaigns(cluster, settings.topics, records).items():
        print(f"{escape_control_characters(campaign_id)}: {'applied' if is_changed else 'unchanged'}")


@campaigns_app.command("delete")
def delete_by_id(
    campaign_id: Annotated[str, typer.Argument(help="The campaign's id.")], broker: Broker = None, config: Config = None
) -> None:
    """End a campaign. A record with a higher version or a later ts starts it again."""
    from streams.tools.campaigns import delete_campaign

    settings, cluster = load_settings_and_cluster(config, broker=broker)
    delete_campaign(cluster, settings.topics, campaign_id)
    print(f"{campaign_id}: deleted")
