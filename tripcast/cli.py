"""The `tripcast` command."""

import argparse
import importlib
import logging
import os
import pkgutil
import sys
from pathlib import Path

import typer

from model.errors import UserError
from offline.execution.errors import TaskLostError
from tripcast import commands
from tripcast.json_logs import are_json_logs_enabled, enable_json_logs

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Travel recommendations from shopping and location events on Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    arguments = sys.argv[1:]
    # Help logs nothing, and loading the settings would double its time.
    if arguments and "--help" not in arguments and _read_log_format(arguments) == "json":
        enable_json_logs()
    try:
        app(prog_name="tripcast")
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except TaskLostError as error:  # like a crash, it may not recur
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except Exception:
        if not are_json_logs_enabled():
            raise
        log.critical("the command crashed", exc_info=True)  # the interpreter would write a record for each frame
        sys.exit(1)


def _read_log_format(arguments: list[str]) -> str | None:
    """If the settings are invalid, only the variable applies, so that the command reports them in that format."""
    from tripcast.settings import get_variable_name, load_settings

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=Path, nargs="?")
    try:
        return load_settings(parser.parse_known_args(arguments)[0].config).worker.log_format
    except UserError, OSError:
        return os.environ.get(get_variable_name("worker.log_format"))
