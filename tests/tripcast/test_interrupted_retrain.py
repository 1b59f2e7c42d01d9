"""A retrain whose driver or Ray node is killed gives the model of an uninterrupted one."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from model.artifacts.registry import Registry
from offline.synthetic.events import generate_dataset
from tests.support.cli import FAST_TRAINING_ENV, run_tripcast
from tests.support.ray_cluster import REPOSITORY, kill_process_tree, start_ray_cluster

pytestmark = pytest.mark.slow

ENV = FAST_TRAINING_ENV | {"TRIPCAST_EXECUTION__EVENTS_PER_SHARD": "2500"}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    generate_dataset(directory := tmp_path_factory.mktemp("data"), user_count=150)
    (directory / "reviews.parquet").unlink()
    return directory


@pytest.fixture(scope="module")
def reference(data_directory, tmp_path_factory):
    """A registry with the model of one process."""
    directory = tmp_path_factory.mktemp("models")
    run_tripcast("retrain", "--data", data_directory, "--models", directory, "--jobs", 1, **ENV)
    return Registry(directory)


def get_checksums(registry):
    return registry.read_manifest(registry.get_live_version()).checksums


@contextmanager
def start_retrain(*arguments, **env):
    command = [sys.executable, "-m", "tripcast", "retrain", *map(str, arguments)]
    options = {"env": os.environ | ENV | env, "cwd": REPOSITORY, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_process_tree(process.pid)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, "the retrain has ended"
        time.sleep(0.02)


def test_a_killed_retrain_leaves_the_live_model_and_resumes(data_directory, reference, tmp_path):
    registry, work_directory = Registry(shutil.copytree(reference.directory, tmp_path / "models")), tmp_path / "work"
    arguments = "--data", data_directory, "--models", registry.directory, "--work-dir", work_directory
    with start_retrain(*arguments, "--jobs", 2) as process:
        wait_until(lambda: any(work_directory.glob("*/*-fit_user_groups")), process)
        children = psutil.Process(process.pid).children()
        process.kill()
        process.wait()
        while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
            time.sleep(0.05)
    assert len(children) >= 2 and registry.list_versions() == [registry.load_live_bundle().version]

    output = run_tripcast("retrain", *arguments, **ENV).stderr
    assert "resuming from" in output and "skip-gram and clustering" not in output and "calibrating" in output
    assert len(registry.list_versions()) == 2 and get_checksums(registry) == get_checksums(reference)
    assert not any(work_directory.iterdir())


def test_ray_retries_the_tasks_of_a_lost_node(data_directory, reference, tmp_path):
    with start_ray_cluster() as cluster:
        arguments = "--data", data_directory, "--models", tmp_path, "--ray", cluster.address
        with start_retrain(*arguments, **cluster.env) as process:
            wait_until(lambda: any(data_directory.glob(".work/*/*-count_payloads")), process)
            wait_until(cluster.list_task_processes, process)
            cluster.kill_second_node()
            output, _ = process.communicate()
    assert process.returncode == 0 and re.fullmatch(r"published: .*\n", output)
    assert get_checksums(Registry(tmp_path)) == get_checksums(reference)
    assert not any((data_directory / ".work").iterdir())
