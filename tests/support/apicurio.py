"""Apicurio Registry on loopback, in memory, through its Confluent-compatible API."""

import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from streams.local_broker.local_kafka import HOST, START_TIMEOUT_S, find_free_ports

VERSION = "2.3.1.Final"


def resolve_apicurio_jar() -> Path:
    """Only the first call, which downloads the distribution, needs Maven."""
    directory = user_cache_path("tripcast", ensure_exists=True) / f"apicurio-{VERSION}"
    if not directory.is_dir():
        with tempfile.TemporaryDirectory(dir=directory.parent) as download_directory:
            artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
            command = ["mvn", "--batch-mode", "--quiet", "dependency:copy", artifact, "-DoutputDirectory=."]
            subprocess.run(command, cwd=download_directory, check=True)
            with tarfile.open(next(Path(download_directory).glob("*.tar.gz"))) as archive:
                archive.extractall(Path(download_directory, "files"))
            Path(download_directory, "files").rename(directory)
    return next(directory.glob("*-runner.jar"))


@contextmanager
def run_apicurio(directory: Path) -> Iterator[str]:
    """Yield the registry's URL."""
    (port,), log_path = find_free_ports(1), directory / "apicurio.log"
    options = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    options += [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
    command = ["java", *options, "-jar", resolve_apicurio_jar()]
    with log_path.open("wb") as log, subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while b"Listening on" not in log_path.read_bytes():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Apicurio Registry did not start:\n{log_path.read_text()[-3000:]}")
                time.sleep(0.05)
            yield f"http://{HOST}:{port}/apis/ccompat/v6"
        finally:
            process.kill()
