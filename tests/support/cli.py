"""Runs `tripcast` inside the test's process, which avoids importing its libraries again."""

from typer.testing import CliRunner

from tripcast.cli import app

# One LHRM epoch and no scorer training: the fastest real training.
FAST_TRAINING_ENV = {"TRIPCAST_TRAINING__EPOCHS": "1", "TRIPCAST_TRAINING__RANKING": "lhrm"}


def run_tripcast(*arguments, **env):
    """A UserError is raised, not printed."""
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
