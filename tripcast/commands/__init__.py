"""One module per group of commands, and the options that they share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from streams.kafka.clients import Cluster
    from tripcast.settings import Settings

Config = Annotated[Path | None, typer.Option("--config", help="TOML settings file.", show_default=False)]
Broker = Annotated[str | None, typer.Option("--broker", help="Kafka bootstrap servers, HOST:PORT.", show_default=False)]
# Text, because Path would collapse the two slashes of a URL.
Models = Annotated[
    str | None, typer.Option("--models", metavar="DIR", help="Directory or URL of model bundles.", show_default=False)
]
Data = Annotated[str | None, typer.Option("--data", metavar="DIR", help="Data directory or URL.", show_default=False)]
Jobs = Annotated[
    int | None, typer.Option("--jobs", min=1, help="Local processes. By default, one per core.", show_default=False)
]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run the tasks on this Ray cluster.", show_default=False)
]
WorkDirectory = Annotated[
    str | None, typer.Option("--work-dir", metavar="DIR", help="Directory or URL for checkpoints.", show_default=False)
]


def load_settings_and_cluster(config: Path | None, **flags: Any) -> tuple[Settings, Cluster]:
    from streams.kafka.clients import Cluster
    from tripcast.settings import load_settings

    settings = load_settings(config, **flags)
    return settings, Cluster(settings.broker, settings.kafka)
