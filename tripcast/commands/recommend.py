"""`tripcast recommend`: the same recommendations as a worker's, computed from files without a broker."""

from pathlib import Path
from typing import Annotated

import typer

from tripcast.commands import Config, Data, Models

app = typer.Typer()


@app.command()
def recommend(
    requests: Annotated[Path, typer.Option(help="File of requests: JSON lines, CSV or Parquet.")],
    out: Annotated[Path, typer.Option(help="File to write the lists to, as JSON lines.")],
    models: Models = None,
    data: Data = None,
    config: Config = None,
) -> None:
    """Answer each request from the events up to its ts, or from all if it has none."""
    from functools import partial

    from model.artifacts.registry import Registry
    from model.errors import UserError
    from model.records.codec import encode_record
    from model.records.record_types import InvalidRecordError
    from model.settings import check_request
    from offline.data.data_directory import DataDirectory, read_requests
    from offline.data.event_log import EventLog
    from offline.inference import recommend_from_log
    from tripcast.settings import load_settings

    settings = load_settings(config, models=models, data=data)
    request_records = read_requests(
        requests, partial(check_request, rules=settings.rules, placements=settings.placements)
    )
    bundle = Registry(settings.models).load_live_bundle()
    directory = DataDirectory(settings.data, settings.sources)
    campaigns = list(directory.iterate_records("campaigns"))
    log = EventLog.from_directory(directory, settings.categories)
    try:
        recommendations = recommend_from_log(
            bundle, settings.rules, log, request_records, placements=settings.placements, campaigns=campaigns
        )
    except InvalidRecordError as error:  # a limit that depends on the catalogue
        raise UserError(f"{requests}: {error}") from None
    with out.open("wb") as file:
        file.writelines(encode_record(recommendation) + b"\n" for recommendation in recommendations)
    print(f"wrote {len(recommendations):,} lists to {out}")
