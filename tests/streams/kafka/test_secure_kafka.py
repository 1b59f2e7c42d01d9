"""Every Kafka client in Tripcast, on listeners that require TLS, a client certificate or SASL authentication."""

import logging
import shlex
import subprocess

import pytest
from kafka.admin import UserScramCredentialUpsertion
from pydantic import ValidationError

from model.errors import UserError
from model.records.record_types import Location
from streams.kafka.clients import Cluster
from streams.kafka.connection import parse_bootstrap_servers
from streams.local_broker.local_kafka import find_free_ports
from streams.settings import KafkaSettings
from tests.fixtures.brokers import make_unique_topics, read_topic, run_command
from tests.fixtures.workers import send_records
from tests.support.workers import DEBUG_LEVEL_PROGRAM, WorkerProcess

PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"
CREDENTIALS = {"username": "tripcast", "password": PASSWORD}


@pytest.fixture(scope="module")
def keys_directory(tmp_path_factory):
    """Two self-signed certificates: the broker's for 127.0.0.1, and a client's whose key has a password."""
    directory = tmp_path_factory.mktemp("keys")
    for name, key_options in [("broker", "-nodes"), ("client", f"-passout pass:{KEY_PASSWORD}")]:
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={name}"
            f" -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem {key_options}"
        )
        subprocess.run(shlex.split(command), cwd=directory, check=True, capture_output=True)
    (directory / "keystore.pem").write_text(
        (directory / "broker.key").read_text() + (directory / "broker.pem").read_text()
    )
    return directory


@pytest.fixture(scope="module")
def secure_kafka(real_kafka, keys_directory, tmp_path_factory):
    listeners = {"MUTUAL": "SSL", "LOGIN": "SASL_SSL", "BARE": "SASL_PLAINTEXT"}
    plain_jaas_config = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_tripcast="{PASSWORD}";'
    scram_jaas_config = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys_directory / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys_directory / "client.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.login.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.login.plain.sasl.jaas.config": plain_jaas_config,
        "listener.name.login.scram-sha-512.sasl.jaas.config": scram_jaas_config,
        "listener.name.bare.sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.bare.scram-sha-256.sasl.jaas.config": scram_jaas_config,
    }
    with real_kafka(tmp_path_factory.mktemp("secure-kafka"), listeners=listeners, properties=properties) as broker:
        with Cluster(broker.address).open_admin() as admin:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                admin.alter_user_scram_credentials([UserScramCredentialUpsertion("tripcast", mechanism, PASSWORD)])
        yield broker


@pytest.fixture
def auth_methods(secure_kafka, keys_directory):
    """The address and `KafkaSettings` fields of each authentication method."""
    tls = {"tls": True, "ca_file": keys_directory / "broker.pem"}
    certificate = {
        "cert_file": keys_directory / "client.pem",
        "key_file": keys_directory / "client.key",
        "key_password": KEY_PASSWORD,
    }
    return {
        "mutual-tls": (secure_kafka.addresses["MUTUAL"], tls | certificate),
        "plain-over-tls": (secure_kafka.addresses["LOGIN"], tls | CREDENTIALS | {"sasl_mechanism": "PLAIN"}),
        "scram-over-tls": (secure_kafka.addresses["LOGIN"], tls | CREDENTIALS | {"sasl_mechanism": "SCRAM-SHA-512"}),
        "scram-without-tls": (secure_kafka.addresses["BARE"], CREDENTIALS | {"sasl_mechanism": "SCRAM-SHA-256"}),
    }


def build_environment(settings):
    return {f"TRIPCAST_KAFKA__{name.upper()}": str(value) for name, value in settings.items()}


@pytest.mark.parametrize("method", ["mutual-tls", "plain-over-tls", "scram-over-tls", "scram-without-tls"])
def test_the_commands_authenticate_and_log_no_secret_even_at_debug_level(method, auth_methods, tmp_path, caplog):
    address, settings = auth_methods[method]
    topics = make_unique_topics()
    caplog.set_level(logging.DEBUG)
    (tmp_path / "travel.csv").write_text("user_id,item_id,ts\nann,lake,1700000000\n")

    def run_with_auth(*arguments):
        return run_command(Cluster(address), topics, *arguments, **build_environment(settings)).stdout

    assert "created" in run_with_auth("topics", "create")
    assert "1 sent" in run_with_auth("replay", "--data", tmp_path)
    assert '"lake"' in run_with_auth("tail", "travel", "--no-follow")
    assert "1 travel" in run_with_auth("archive", "--data", tmp_path / "archive")
    assert "DEBUG" in caplog.text
    assert PASSWORD not in caplog.text and KEY_PASSWORD not in caplog.text


@pytest.mark.parametrize("method", ["mutual-tls", "plain-over-tls"])
def test_a_worker_authenticates_all_its_clients_and_logs_no_secret(method, auth_methods, models_dir, tmp_path):
    address, settings = auth_methods[method]
    cluster, topics = Cluster(address, KafkaSettings(**settings)), make_unique_topics(partitions=1)
    with WorkerProcess(
        address, topics, models_dir, tmp_path / "state", build_environment(settings), DEBUG_LEVEL_PROGRAM
    ) as worker:
        # Readiness means that it created the topics, joined the group, read the items and acquired its lease.
        worker.wait_until_ready()
        send_records(cluster, topics, [Location("ann", 1_700_000_000, geohash="wtw37")])
        assert [
            message.key
            for message in worker.wait_until(lambda: read_topic(cluster, topics.get_name("recommendations")))
        ] == [b"ann"]
        assert worker.stop() == 0
    assert "DEBUG" in worker.log
    assert PASSWORD not in worker.log and KEY_PASSWORD not in worker.log


@pytest.mark.parametrize(
    ("method", "overrides", "cause"),
    [
        ("plain-over-tls", {"password": "not-the-password"}, "username or password"),
        ("plain-over-tls", {"ca_file": None}, "certificate verify failed"),
        ("mutual-tls", {"cert_file": None, "key_file": None, "key_password": None}, "cannot connect"),
        ("mutual-tls", {"key_password": "not-the-password"}, "cannot load"),
    ],
)
def test_an_authentication_error_names_its_cause_and_no_secret(method, overrides, cause, auth_methods):
    address, settings = auth_methods[method]
    cluster = Cluster(address, KafkaSettings(**settings | overrides, connect_seconds=1))
    with pytest.raises(UserError, match=cause) as raised:
        cluster.get_partition_counts(["any"])
    assert "not-the-password" not in str(raised.value)


def test_a_certificate_for_another_host_is_rejected(auth_methods):
    address, settings = auth_methods["plain-over-tls"]
    cluster = Cluster(address.replace("127.0.0.1", "localhost"), KafkaSettings(**settings, connect_seconds=1))
    with pytest.raises(UserError, match="not valid for 'localhost'"):
        cluster.get_partition_counts(["any"])


def test_an_unreachable_broker_raises_a_user_error():
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    with pytest.raises(UserError, match=f"cannot connect to Kafka at {address}: .*ECONNREFUSED"):
        Cluster(address, KafkaSettings(connect_seconds=0.3)).get_partition_counts(["any"])


@pytest.mark.parametrize(
    "incomplete_settings", [CREDENTIALS, {"sasl_mechanism": "PLAIN"}, {"ca_file": __file__}, {"key_password": PASSWORD}]
)
def test_an_incomplete_security_configuration_is_rejected_without_showing_the_secret(incomplete_settings):
    with pytest.raises(ValidationError) as raised:
        KafkaSettings(**incomplete_settings)
    assert PASSWORD not in str(raised.value)


def test_settings_do_not_print_their_secrets():
    settings = KafkaSettings(sasl_mechanism="PLAIN", **CREDENTIALS)
    assert PASSWORD not in f"{settings!r} {settings.model_dump_json()}"


@pytest.mark.parametrize("broker", ["", "localhost", "localhost:port", "kafka://localhost:9092", "localhost:99999"])
def test_an_address_that_is_not_host_and_port_is_rejected(broker):
    with pytest.raises(UserError, match="HOST:PORT"):
        parse_bootstrap_servers(broker)
