"""A model for benchmarks that do not measure model quality."""

from pathlib import Path

from model.artifacts.bundle import Bundle
from model.artifacts.registry import Registry


def load_or_train_model(models_directory: Path | None, scratch_directory: Path) -> Bundle:
    """The live model of `models_directory`, or if that is None, one trained on a small synthetic dataset."""
    if models_directory:
        return Registry(models_directory).load_live_bundle()
    from offline.data.event_log import EventLog
    from offline.settings import TrainingSettings
    from offline.synthetic.events import generate_dataset
    from offline.training.pipeline import train_model

    generate_dataset(scratch_directory / "world", user_count=1500, seed=0)
    return train_model(EventLog.from_directory(scratch_directory / "world"), TrainingSettings())
