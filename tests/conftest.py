"""A synthetic dataset and a model trained on it, built once for all tests."""

import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from model.artifacts.registry import Registry
from offline.data.event_log import EventLog
from offline.synthetic.events import generate_dataset
from tests.support.training import publish_model

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/*.py"))]
pytest.register_assert_rewrite(*pytest_plugins)  # before one of them imports another

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("TRIPCAST_")]:
    del os.environ[name]


def pytest_addoption(parser):
    parser.addoption("--user-count", type=int, default=1500, help="Users in the data set of the shared model.")


@pytest.fixture(scope="session")
def world_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("world")


@pytest.fixture(scope="session", autouse=True)
def world(world_dir, pytestconfig):
    return generate_dataset(world_dir, user_count=pytestconfig.option.user_count, seed=0)


@pytest.fixture(scope="session")
def log(world, world_dir):
    return EventLog.from_directory(world_dir)


@pytest.fixture(scope="session")
def models_dir(log, build_shared_directory):
    """Shared by all tests: copy it before publishing a model."""
    return build_shared_directory("models", partial(publish_model, log))


@pytest.fixture(scope="session")
def bundle(models_dir):
    return Registry(models_dir).load_live_bundle()


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets may not be redistributed, and are not at ../shared/data")
    return directory
