"""`tripcast export`: every user's list, computed from files without a broker."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from tripcast.commands import Config, Data, Jobs, Models, Ray, WorkDirectory

app = typer.Typer()


@app.command("export")
def export_lists(
    out: Annotated[Path, typer.Option(help="File to write the lists to: .parquet or .jsonl.")],
    placement: Annotated[str | None, typer.Option(help="The placement. Without it, the default list.")] = None,
    ts: Annotated[
        str | None,
        typer.Option(help="When the lists will be shown, as ISO 8601 or Unix time; it selects the campaigns."),
    ] = None,
    models: Models = None,
    data: Data = None,
    jobs: Jobs = None,
    ray: Ray = None,
    work_directory: WorkDirectory = None,
    config: Config = None,
) -> None:
    """Write every user's list for a placement, from all of their events."""
    from model.errors import UserError
    from model.records.record_types import InvalidRecordError, Request
    from model.settings import check_request
    from offline.data.data_directory import DataDirectory
    from offline.data.runs import ShardedRun
    from offline.export.user_lists import ListSpecification, write_lists
    from tripcast.settings import load_settings
    from tripcast.terminal import make_progress_printer

    settings, print_step = (
        load_settings(
            config, models=models, data=data, execution={"jobs": jobs, "ray": ray, "work_directory": work_directory}
        ),
        make_progress_printer(),
    )
    if placement == "":
        raise UserError("--placement is empty; omit it for the default list")
    try:
        request = Request("anyone", ts=ts, placement=placement)  # type: ignore[arg-type]
        check_request(request, settings.rules, settings.placements)
    except (ValueError, InvalidRecordError) as error:
        raise UserError(str(error)) from None
    directory = DataDirectory(settings.data, settings.sources)
    specification = ListSpecification.from_live_model(settings.models, settings.rules, settings.placements, request)
    run = ShardedRun("export", directory, settings.categories, settings.execution)
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the unfinished file is removed
    try:
        list_count = write_lists(specification, directory, run, out, print_step)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    print_step("done")
    print(f"wrote {list_count:,} lists to {out}")
