"""The Java and Maven version checks, on stub executables."""

import pytest

from streams.local_broker import kafka_jars as jars_module
from streams.local_broker.kafka_jars import KafkaUnavailableError, resolve_kafka_jars

JAVA_25 = 'openjdk version "25.0.3" 2026-04-21 LTS'
MAVEN_3_10 = "Apache Maven 3.10.3 (4234abdc)"


@pytest.fixture
def install_stubs(tmp_path, monkeypatch):
    """Returns a function that puts `java` and `mvn` on an empty PATH. Each prints the given text; None omits it."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jars_module, "user_cache_path", lambda name: tmp_path / "cache")

    def install(java_output, maven_output):
        scripts = {
            "java": java_output and f"echo '{java_output}' >&2",
            "mvn": maven_output and f"case $* in *--version) echo '{maven_output}';; *) /bin/mkdir jars;; esac",
        }
        for name, script in scripts.items():
            if script:
                (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
                (tmp_path / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("java_output", "maven_output", "expected_error"),
    [
        (None, MAVEN_3_10, "Java 25 or later, and `java` is not on the PATH"),
        ('openjdk version "17.0.15" 2025-04-15', MAVEN_3_10, "Java 25 or later, and .*java is version 17.0.15"),
        ('java version "1.8.0_451"', MAVEN_3_10, "Java 25 or later, and .*java is version 1.8.0"),
        ("Unable to locate a Java Runtime.", MAVEN_3_10, "reported no version: 'Unable to locate a Java Runtime"),
        (JAVA_25, None, "Maven 3.10 or later, and `mvn` is not on the PATH"),
        (JAVA_25, "Apache Maven 3.9.11", "Maven 3.10 or later, and .*mvn is version 3.9.11"),
    ],
)
def test_rejects_a_missing_or_older_tool(install_stubs, java_output, maven_output, expected_error):
    install_stubs(java_output, maven_output)
    with pytest.raises(KafkaUnavailableError, match=expected_error):
        resolve_kafka_jars()


@pytest.mark.parametrize(
    ("java_output", "maven_output"),
    [
        (JAVA_25, MAVEN_3_10),
        ('Picked up JAVA_TOOL_OPTIONS: -Xss1m\nopenjdk version "26-ea" 2026-03-17', "Apache Maven 4.0.0-rc-5"),
    ],
)
def test_accepts_the_minimum_and_later_versions(install_stubs, java_output, maven_output):
    install_stubs(java_output, maven_output)
    assert resolve_kafka_jars().is_dir()


def test_cached_jars_need_java_but_not_maven(install_stubs, tmp_path):
    install_stubs(JAVA_25, MAVEN_3_10)
    jars_directory = resolve_kafka_jars()
    (tmp_path / "mvn").unlink()
    assert resolve_kafka_jars() == jars_directory
    install_stubs('openjdk version "21.0.7"', None)
    with pytest.raises(KafkaUnavailableError, match="Java 25"):
        resolve_kafka_jars()
