"""`tripcast sources`."""

from typing import Annotated

import typer

from model.errors import UserError
from tripcast.commands import Broker, Config

app = typer.Typer()
sources_app = typer.Typer(help="Work with the mappings of producers' own topics.", no_args_is_help=True)
app.add_typer(sources_app, name="sources")


@sources_app.command("check")
def check_sources(
    names: Annotated[list[str] | None, typer.Argument(help="Only these sources.", show_default=False)] = None,
    sample: Annotated[int, typer.Option(min=1, help="Newest messages to read from each partition.")] = 100,
    examples: Annotated[int, typer.Option(min=0, help="Messages to show for each outcome.")] = 2,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Show what each source makes of its topic's newest messages. Commits nothing. Exits with 1 if any is refused."""
    from streams.kafka.clients import Cluster
    from streams.tools import source_check
    from tripcast.settings import load_settings

    settings = load_settings(config, broker=broker)
    if not settings.sources:
        raise UserError("no source is configured; add a [sources.NAME] table to the settings file")
    if unknown_names := set(names or ()) - settings.sources.keys():
        raise UserError(f"no source is called {min(unknown_names)!r}; choose from {', '.join(settings.sources)}")
    cluster, has_refusals = Cluster(settings.broker, settings.kafka), False
    for report in source_check.check_sources(
        cluster, settings.build_source_set(), names or list(settings.sources), sample, examples
    ):
        print(*([report] if isinstance(report, str) else report.format_lines()), sep="\n")
        has_refusals |= not isinstance(report, str) and bool(report.cause_counts)
    if has_refusals:
        raise typer.Exit(1)
