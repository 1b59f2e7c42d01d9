"""Installs and builds the peers, selects each one's search, and gives their command lines."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

import msgspec
import rocksdict

from benchmarks.baselines.warm_state import fill_state_stores
from benchmarks.throughput.textbook_model import export_model
from benchmarks.throughput.workload import Workload
from model.artifacts.registry import Registry
from streams.settings import WorkerSettings

PEERS = ("faust", "quix", "kafka_streams")
ENV = {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
# By part: a peer gets the settings that favour it in each measure.
ENV_BY_PART = {
    "delay": {"PEER_LINGER_MS": "5", "PEER_TIME_ALIGNMENT": "false"},
    "skewed": {"PEER_RECORD_CACHE": "true"},
}
_PYTHON_REQUIREMENTS = (
    "quixstreams==3.28.2",
    "faiss-cpu==1.16.1",
    *(f"{name}=={version(name)}" for name in ("faust-streaming", "aiokafka", "rocksdict")),
    *("msgspec", "numpy", "python-geohash", "uvloop"),
)
_JAVA_PROJECT = Path(__file__).parents[1] / "baselines" / "kafka_streams"
_JVM_OPTIONS = (
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
    "-XX:+UseSerialGC",  # a concurrent collector gains nothing on one core, and its barriers cost time
    "-XX:+UseCompactObjectHeaders",
    "-XX:+UseTransparentHugePages",
    "-Xms1g",
    "-Xmx1g",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    f"-Dstore.memory.mb={WorkerSettings().store_memory_mb}",
)


def prepare_search(peer: str, workload: Workload) -> None:
    """Export the model, and time the candidate searches in the language of `peer`, unless that is cached."""
    directory = workload.peer_model_directory
    if not (directory / "searches.json").exists():
        shutil.rmtree(directory, ignore_errors=True)
        profiles = list(map(msgspec.json.decode, workload.load_list("profiles.msgpack")))
        export_model(Registry(workload.models_directory).load_live_bundle(), profiles, directory)
        _run_command([_install_python(workload.work_directory), "-m", "benchmarks.baselines.item_search", directory])
    if peer == "kafka_streams" and not (directory / "java-searches.json").exists():
        # Java scans the same k-means lists, so the probe counts that reach the recall are the same too.
        searches = [search for search in list_searches("quix", workload) if search["kind"] != "pq"]
        arguments = [str(search[name]) for search in searches for name in ("list_count", "breadth")]
        times_us = _run_command([*_build_java(workload.work_directory), "peer.SearchTimer", directory, *arguments])
        for search, time_us in zip(searches, times_us.split(), strict=True):
            search["us_per_query"] = round(float(time_us), 1)
        searches.sort(key=lambda search: search["us_per_query"])
        (directory / "java-searches.json").write_text(json.dumps(searches))


def list_searches(peer: str, workload: Workload) -> list[dict]:
    """The tuned candidates, fastest first. The peer uses the first."""
    file_name = "java-searches.json" if peer == "kafka_streams" else "searches.json"
    return json.loads((workload.peer_model_directory / file_name).read_text())


def fill_state(peer: str, workload: Workload) -> None:
    if peer != "kafka_streams":
        _run_command(build_command(peer, workload))
        return
    table_options, options = rocksdict.BlockBasedOptions(), rocksdict.Options(raw_mode=True)
    table_options.set_bloom_filter(10, False)  # as Kafka Streams writes its files
    options.set_block_based_table_factory(table_options)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    fill_state_stores(workload.directory, peer, "profiles.msgpack", options)


def build_command(peer: str, workload: Workload) -> list:
    """The command line of `peer`, to which the caller appends the broker, the topics' prefix and a state directory."""
    if peer != "kafka_streams":
        return [_install_python(workload.work_directory), "-m", f"benchmarks.baselines.on_{peer}", workload.directory]
    search = list_searches(peer, workload)[0]
    arguments = [workload.peer_model_directory, str(search["list_count"]), str(search["breadth"])]
    return [*_build_java(workload.work_directory), "peer.Main", *arguments]


@cache
def _install_python(work_directory: Path) -> Path:
    """Return the interpreter of a separate environment: Quix Streams pins older versions of Tripcast's libraries."""
    environment, uv = work_directory / "python-peers", os.environ.get("UV", "uv")
    python = environment / "bin" / "python"

    def install_requirements() -> None:
        _run_command([uv, "venv", "--quiet", "--python", sys.executable, environment])
        _run_command([uv, "pip", "install", "--quiet", "--compile-bytecode", "-p", python, *_PYTHON_REQUIREMENTS])

    _build_if_outdated(environment, f"{sys.version} {_PYTHON_REQUIREMENTS}", install_requirements)
    return python


@cache
def _build_java(work_directory: Path) -> list[str]:
    """Return the command line up to the main class."""
    project = work_directory / "java-peer"

    def compile_project() -> None:
        shutil.copytree(_JAVA_PROJECT, project)
        _run_command(["mvn", "--batch-mode", "--quiet", "-f", project, "compile", "dependency:copy-dependencies"])

    sources = b"".join(file.read_bytes() for file in sorted(_JAVA_PROJECT.rglob("*")) if file.is_file())
    _build_if_outdated(project, hashlib.sha256(sources).hexdigest(), compile_project)
    return ["java", *_JVM_OPTIONS, "-cp", f"{project}/target/classes:{project}/target/dependency/*"]


def _build_if_outdated(directory: Path, fingerprint: str, build: Callable[[], None]) -> None:
    marker = directory / "fingerprint"
    if not marker.exists() or marker.read_text() != fingerprint:
        shutil.rmtree(directory, ignore_errors=True)
        build()
        marker.write_text(fingerprint)


def _run_command(command: list) -> str:
    if shutil.which(command[0]) is None:
        raise SystemExit(f"the peers need `{command[0]}`, which is not on the PATH; see --help")
    result = subprocess.run(command, env=os.environ | ENV, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(f"`{' '.join(map(str, command))}` failed:\n{result.stdout}{result.stderr}")
    return result.stdout
