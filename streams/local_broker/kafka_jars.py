"""Apache Kafka's own jars, resolved once with Maven and cached."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from platformdirs import user_cache_path

from model.errors import UserError

KAFKA_VERSION = "4.4.0"
SLF4J_VERSION = "2.0.20"
MIN_JAVA_VERSION = "25"
MIN_MAVEN_VERSION = "3.10"

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>local</groupId><artifactId>kafka-jars</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-api</artifactId><version>{SLF4J_VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>{SLF4J_VERSION}</version>
    </dependency>
  </dependencies>
</project>
"""


class KafkaUnavailableError(UserError):
    """This machine cannot run Apache Kafka."""


def resolve_kafka_jars() -> Path:
    """Return the directory of jars. Only the first call, which downloads them, needs Maven."""
    _require_version("Java", MIN_JAVA_VERSION, ["java", "-version"], r'version "(\d+(?:\.\d+)*)')
    cache_directory = user_cache_path("tripcast")
    jars_directory = cache_directory / f"kafka-{KAFKA_VERSION}-slf4j-{SLF4J_VERSION}"
    if jars_directory.is_dir():
        return jars_directory
    _require_version("Maven", MIN_MAVEN_VERSION, ["mvn", "--batch-mode", "--version"], r"Apache Maven (\d+(?:\.\d+)*)")
    cache_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory) as build_directory:
        Path(build_directory, "pom.xml").write_text(_POM)
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        result = subprocess.run(command, cwd=build_directory, capture_output=True, text=True, check=False)
        if result.returncode:
            cause = (result.stdout + result.stderr).strip().partition("\n")[0]
            raise KafkaUnavailableError(f"Maven could not fetch Apache Kafka {KAFKA_VERSION}: {cause}")
        if not jars_directory.is_dir():  # A concurrent process may have filled the cache first.
            Path(build_directory, "jars").rename(jars_directory)
    return jars_directory


def _require_version(name: str, min_version: str, command: list[str], pattern: str) -> None:
    """Raise unless `command` prints `min_version` or later, as the first group of `pattern`."""
    requirement = f"a local Apache Kafka needs {name} {min_version} or later"
    executable = shutil.which(command[0])
    if executable is None:
        raise KafkaUnavailableError(f"{requirement}, and `{command[0]}` is not on the PATH")
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout
    match = re.search(pattern, output)
    if match is None:
        raise KafkaUnavailableError(f"{requirement}, and `{' '.join(command)}` reported no version: {output.strip()!r}")
    if _parse_version(match[1]) < _parse_version(min_version):
        raise KafkaUnavailableError(f"{requirement}, and {executable} is version {match[1]}")


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
