"""Keeps the demo's trained model for later runs with the same code, data and settings."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

from model.artifacts.registry import Registry
from model.errors import UserError
from offline.execution.source_digest import compute_source_digest


class ModelCache:
    def __init__(self, *inputs: object) -> None:
        """The `repr` of `inputs` must describe the training data and settings."""
        key = xxh3_64_hexdigest(repr((compute_source_digest(), inputs)).encode())
        self.directory = user_cache_path("tripcast") / "demo" / key

    def restore_models(self, models_directory: Path) -> bool:
        """Copy the cached models directory to `models_directory`. False if it is missing or damaged."""
        try:
            shutil.copytree(self.directory, models_directory)
            Registry(models_directory).load_live_bundle()
        except OSError, UserError:
            shutil.rmtree(models_directory, ignore_errors=True)
            return False
        return True

    def store_models(self, models_directory: Path) -> None:
        """Replace every cached model. A read-only cache or a concurrent demo only costs a later run its training."""
        shutil.rmtree(self.directory.parent, ignore_errors=True)
        with suppress(OSError):
            self.directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.directory.parent) as staging_directory:
                shutil.copytree(models_directory, Path(staging_directory, "models")).rename(self.directory)
