"""`tripcast demo`: the whole product on synthetic data."""

from typing import Annotated

import typer

from tripcast.commands import Config

app = typer.Typer()


@app.command()
def demo(
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this many seconds of streaming.")] = None,
    broker: Annotated[str | None, typer.Option(help="Use this Kafka, HOST:PORT, not the embedded broker.")] = None,
    port: Annotated[int | None, typer.Option(help="The dashboard's port. If unset, the first free from 8750.")] = None,
    pace: Annotated[float, typer.Option(min=0, help="Seconds between the lists shown.")] = 3,
    browser: Annotated[bool, typer.Option(help="Open the dashboard in a browser.")] = True,
    config: Config = None,
) -> None:
    """Run the whole product on synthetic data.

    Generates a data set, trains on it, starts a broker and a worker, and shows lists changing as users shop, move and
    review hotels. On a real broker it creates its own topics, and deletes them on exit.
    """
    from tripcast.demo.run import run_demo
    from tripcast.settings import load_settings

    run_demo(load_settings(config, http={"port": port}), broker, seconds, pace, browser)
