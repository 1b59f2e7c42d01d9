"""Trains the fixtures' models, with the default settings."""

from pathlib import Path

from model.artifacts.bundle import Bundle
from model.artifacts.registry import Registry
from offline.data.event_log import EventLog
from offline.settings import TrainingSettings


def train_bundle(log: EventLog) -> Bundle:
    from offline.training.pipeline import train_model  # torch is slow to import

    return train_model(log, TrainingSettings())


def publish_model(log: EventLog, models_directory: Path) -> None:
    registry = Registry(models_directory)
    registry.promote_version(registry.add_bundle(train_bundle(log)))
