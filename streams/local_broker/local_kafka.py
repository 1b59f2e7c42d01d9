"""A single-node Apache Kafka on loopback, for tests, benchmarks and development."""

import base64
import signal
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Self

import typer

from model.errors import UserError
from streams.local_broker.kafka_jars import resolve_kafka_jars

HOST = "127.0.0.1"
START_TIMEOUT_S = 180

_SINGLE_NODE_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(32 << 20),
    "log.index.size.max.bytes": str(1 << 20),
    "num.network.threads": "2",
    "num.io.threads": "4",
}
# C1-only compilation and the serial collector halve the startup time, and leave the cores to the workers.
_QUICK_START_JVM_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")


class LocalKafka:
    """Stores its data in `directory`, so `stop` and `start` restart it with the same topics and ports.

    `listeners` maps additional listener names to security protocols, and `properties` overrides broker properties.
    Without `quick_start`, the JVM uses every JIT tier, as it would in production.
    """

    def __init__(
        self,
        directory: Path,
        *,
        port: int | None = None,
        controller_port: int | None = None,
        cluster_id: str | None = None,
        heap_mb: int = 512,
        quick_start: bool = True,
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self._directory = directory.resolve()
        self.log_path = self._directory / "kafka.log"
        self._java_command = [
            "java",
            f"-Xmx{heap_mb}m",
            *(_QUICK_START_JVM_OPTIONS if quick_start else ()),
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
            *("-cp", f"{resolve_kafka_jars()}/*"),
        ]
        self._process: subprocess.Popen[bytes] | None = None
        protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        ports = dict(zip(protocols, find_free_ports(len(protocols)), strict=True))
        ports |= {
            name: port_number
            for name, port_number in (("PLAINTEXT", port), ("CONTROLLER", controller_port))
            if port_number
        }
        self._cluster_id = cluster_id or generate_cluster_id()
        self.addresses = {name: f"{HOST}:{port_number}" for name, port_number in ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        self._properties = {
            **_SINGLE_NODE_PROPERTIES,
            "log.dirs": (self._directory / "data").as_posix(),
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            **(properties or {}),
        }

    def start(self) -> None:
        """Return once the broker accepts requests."""
        self._directory.mkdir(parents=True, exist_ok=True)
        config_path = self._directory / "server.properties"
        config_path.write_text("".join(f"{key}={value}\n" for key, value in self._properties.items()))
        with self.log_path.open("wb") as log_file:
            if not (self._directory / "data" / "meta.properties").exists():
                format_arguments = [
                    "kafka.tools.StorageTool",
                    "format",
                    f"--cluster-id={self._cluster_id}",
                    f"--config={config_path}",
                ]
                if subprocess.run(
                    [*self._java_command, *format_arguments], stdout=log_file, stderr=log_file, check=False
                ).returncode:
                    raise self._build_start_error()
            self._process = subprocess.Popen(
                [*self._java_command, "kafka.Kafka", config_path], stdout=log_file, stderr=log_file
            )
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while b"Kafka Server started" not in self.log_path.read_bytes():
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise self._build_start_error()
                time.sleep(0.05)
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process is not None:
            self._process.terminate()
            self.wait()

    def kill(self) -> None:
        """Simulate a crash. The next start waits some seconds for the old broker's session to expire."""
        if self._process is not None:
            self._process.kill()
            self.wait()

    def wait(self) -> None:
        if self._process is not None:
            self._process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _build_start_error(self) -> UserError:
        causes = [line for line in self.log_path.read_text(errors="replace").splitlines() if "Exception" in line]
        return UserError(
            f"Apache Kafka did not start ({causes[-1] if causes else 'no cause given'}); see {self.log_path}"
        )


def generate_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def main(
    directory: Annotated[Path, typer.Option("--folder", help="The broker's data directory.")] = Path("work/kafka"),
    port: int = 9092,
) -> None:
    """Run a single-node Apache Kafka on loopback until interrupted."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with LocalKafka(directory, port=port) as broker:
            print(
                f"Apache Kafka is listening on {broker.address}, with its data in {directory}. Ctrl-C stops it.",
                flush=True,
            )
            with suppress(KeyboardInterrupt):
                broker.wait()
                raise UserError(f"Apache Kafka stopped; see {broker.log_path}")
            broker.stop()
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    typer.run(main)
