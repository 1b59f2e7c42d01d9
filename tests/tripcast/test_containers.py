"""No container engine is needed: Compose validates the file, and each service's own command runs natively."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from model.artifacts.registry import Registry
from model.records.record_types import Travel
from offline.synthetic.events import generate_dataset
from streams.local_broker.kafka_jars import KAFKA_VERSION
from streams.local_broker.local_kafka import find_free_ports
from tests.fixtures.brokers import make_unique_topics, read_topic, skip_outside_ci, wait_until
from tests.fixtures.workers import send_records
from tests.support.cli import FAST_TRAINING_ENV

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TRAINING_ONLY = [line for line in (ROOT / "training-only.txt").read_text().splitlines() if not line.startswith("#")]
TOKEN = "a-token-for-this-test"


@pytest.mark.slow
def test_compose_accepts_the_file_but_not_without_a_token():
    for compose in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(compose[0]) and subprocess.run([*compose, "version"], capture_output=True).returncode == 0:
            break
    else:
        skip_outside_ci("Docker Compose is not installed")

    def validate_compose_file(token):
        # A relative path with no `./` must be a bind mount, not the name of an undeclared volume.
        environment = os.environ | {"TRIPCAST_HTTP__TOKEN": token, "FIRST_DATA": "examples"}
        return subprocess.run(
            [*compose, "config", "--quiet"], cwd=ROOT, env=environment, capture_output=True, text=True
        )

    assert (accepted := validate_compose_file(TOKEN)).returncode == 0, accepted.stderr
    assert "TRIPCAST_HTTP__TOKEN" in validate_compose_file("").stderr


def test_the_worker_image_excludes_exactly_the_modules_that_the_import_contract_forbids():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (contract,) = [
        contract
        for contract in project["tool"]["importlinter"]["contracts"]
        if "torch" in contract.get("forbidden_modules", ())
    ]
    assert {name.replace("scikit-learn", "sklearn") for name in TRAINING_ONLY} == set(contract["forbidden_modules"])
    assert set(TRAINING_ONLY) <= set(project["project"]["dependencies"])


def test_images_and_tools_use_the_declared_python_and_kafka_versions():
    python_version = (ROOT / ".python-version").read_text().strip()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert set(re.findall(r"FROM python:([\d.]+)", (ROOT / "Dockerfile").read_text())) == {python_version}
    assert project["project"]["requires-python"].startswith(f">={python_version},")
    assert project["tool"]["mypy"]["python_version"] == python_version
    assert SERVICES["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


@pytest.fixture
def native_services(cluster, tmp_path):
    """Starts a service's command, with this machine's paths and addresses in place of the container's."""
    topics = make_unique_topics()
    substitutions = {f"/{name}": tmp_path / name for name in ("first-data", "data", "models", "state")}
    for directory in substitutions.values():
        directory.mkdir()
    substitutions |= {"kafka:19092": cluster.broker, "0.0.0.0": "127.0.0.1", "8750": find_free_ports(1)[0]}
    # A fake `sleep` that returns immediately on its first call and fails on its second, which ends the nightly loop.
    (tmp_path / "sleep").write_text(f'#!/bin/sh\ntest "$1" -gt 0 -a "$1" -le 86400 && mkdir "{tmp_path}/night"\n')
    (tmp_path / "sleep").chmod(0o755)
    for name in TRAINING_ONLY:
        (tmp_path / "worker-image").mkdir(exist_ok=True)
        (tmp_path / "worker-image" / f"{name.replace('scikit-learn', 'sklearn')}.py").write_text("raise ImportError")
    processes = []

    def start_service(name, command=None):
        service = SERVICES[name]
        environment = {
            key: TOKEN if key in value else str(substitutions[value]) for key, value in service["environment"].items()
        }
        environment |= {
            "PATH": os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(tmp_path / f"{service['build']['target']}-image"),
            "TRIPCAST_TOPICS__PREFIX": topics.prefix,
            **FAST_TRAINING_ENV,
        }
        arguments = [argument.replace("$$", "$") for argument in command or service["command"]]
        processes.append(subprocess.Popen(arguments, env=os.environ | environment, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start_service, topics
    for process in processes:
        process.kill()
        process.wait()


def test_the_services_commands_train_serve_and_archive(native_services, cluster, tmp_path):
    start_service, topics = native_services
    world = generate_dataset(tmp_path / "first-data", user_count=200, seed=0)
    training = start_service("train")
    assert (start_service("topics").wait(), training.wait()) == (0, 0)
    assert start_service("train").wait() == 0
    assert len(Registry(tmp_path / "models").list_versions()) == 1

    worker, (_, *health_check) = start_service("worker"), SERVICES["worker"]["healthcheck"]["test"]
    wait_until(
        lambda: start_service("worker", health_check).wait() == 0 or worker.poll() is not None, poll_interval_s=1
    )
    send_records(cluster, topics, [Travel("ann", world.trips[0].item_id, 1_760_000_000)])
    assert wait_until(lambda: read_topic(cluster, topics.get_name("recommendations")))[0].key == b"ann"
    worker.terminate()
    assert worker.wait() == 0

    assert "waiting" in start_service("nightly").communicate()[0]
    assert len(list((tmp_path / "data" / "travel").glob("*.archive-*.parquet"))) == 1
