"""`tripcast import`: public data sets into a data directory."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tripcast.commands import Config

if TYPE_CHECKING:
    from offline.data.importers import FileLayout

app = typer.Typer()
import_app = typer.Typer(help="Convert a public data set into a data directory.", no_args_is_help=True)
app.add_typer(import_app, name="import")

Sources = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="CSV files, gzipped or not, or their directory.")
]
Target = Annotated[
    str | None,
    typer.Option("--data", "--out", metavar="DIR", help="Data directory or URL to add to.", show_default=False),
]
Replace = Annotated[bool, typer.Option("--replace", help="Replace an earlier import of a file of the same name.")]
UserLinks = Annotated[
    Path | None,
    typer.Option(help="File with taobao_user_id and user_id: the Taobao users who are also travel users."),
]


@import_app.command()
def taobao(
    sources: Sources, data: Target = None, replace: Replace = False, user_links: UserLinks = None, config: Config = None
) -> None:
    """Import Taobao's UserBehavior.csv as shopping events.

    Columns: user, item, category, pv/buy/cart/fav, Unix seconds.
    """
    from offline.data.importers import TAOBAO

    _import_files(sources, lambda source: TAOBAO, data, replace, user_links, config)


@import_app.command()
def fliggy(
    sources: Sources, data: Target = None, replace: Replace = False, user_links: UserLinks = None, config: Config = None
) -> None:
    """Import Fliggy's files as travel events, users and items.

    A file with user_profile or item_profile in its name is read as that table, and any other as
    user_item_behavior_history.csv: user, item, clk/fav/cart/pay, Unix seconds.
    """
    from offline.data.importers import detect_fliggy_layout

    _import_files(sources, detect_fliggy_layout, data, replace, user_links, config)


def _import_files(
    sources: list[Path],
    detect_layout: Callable[[Path], FileLayout],
    data: str | None,
    replace: bool,
    user_links: Path | None,
    config: Path | None,
) -> None:
    from offline.data.importers import get_output_directory, import_file, list_csv_files
    from offline.data.user_links import TAOBAO_PREFIX, load_stored_links, read_links
    from tripcast.settings import load_settings

    data_directory = load_settings(config, data=data).data
    links = read_links(user_links) if user_links else None
    for source in list_csv_files(sources):
        layout = detect_layout(source)
        statistics = import_file(source, layout, data_directory, replace, _print_progress, links)
        links = None  # they are stored now, and apply to the next files
        accepted_count, rejected_count = statistics.accepted_count, statistics.rejected_count
        counts = f"{accepted_count + rejected_count} rows read, {accepted_count} imported, {rejected_count} refused"
        print(f"{source}: {counts} -> {get_output_directory(source, layout, data_directory)}")
    if (stored_links := load_stored_links(data_directory)) is not None:
        print(f"Taobao users have ids such as {TAOBAO_PREFIX}7, except for {stored_links.height} that are linked")


def _print_progress(row_count: int) -> None:
    if sys.stderr.isatty():
        print(f"{row_count:,} rows", end="\r", file=sys.stderr)
