"""SASL OAUTHBEARER, on an Apache Kafka that enforces ACLs and token expiry, and the signing of MSK IAM tokens."""

import asyncio
import base64
import logging
import os
import re
import shlex
from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from model.errors import UserError
from model.records.codec import encode_record
from model.records.record_types import Travel
from streams.kafka.clients import Cluster
from streams.kafka.connection import build_client_arguments
from streams.kafka.oauth import TokenCache, TokenError, get_token_cache
from streams.settings import ALL_STREAMS, KafkaSettings
from tests.fixtures.brokers import make_unique_topics, run_command, wait_until
from tests.fixtures.registries import create_source_topics, produce_messages
from tests.fixtures.workers import wait_until_committed
from tests.support import audit
from tests.support.http_mocks import CLIENT_ID, CLIENT_SECRET, TokenEndpoint, serve_http
from tests.support.workers import DEBUG_LEVEL_PROGRAM, WorkerProcess

MSK_SETTINGS = {"sasl_mechanism": "AWS_MSK_IAM", "aws_region": "eu-west-1", "tls": True}


@pytest.fixture(scope="module")
def oauth_kafka(real_kafka, tmp_path_factory):
    module = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"
    properties = {
        "listener.name.oauth.sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.oauth.oauthbearer.sasl.jaas.config": f'{module} required unsecuredLoginStringClaim_sub="a";',
        "connections.max.reauth.ms": "3600000",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    directory = tmp_path_factory.mktemp("oauth-kafka")
    with real_kafka(directory, listeners={"OAUTH": "SASL_PLAINTEXT"}, properties=properties) as broker:
        yield broker


@pytest.fixture
def endpoint():
    return TokenEndpoint()


@pytest.fixture
def oauth_settings(endpoint):
    get_token_cache.cache_clear()
    with serve_http(endpoint) as url:
        client = {"oauth_client_id": CLIENT_ID, "oauth_client_secret": CLIENT_SECRET, "oauth_scope": "kafka"}
        yield {"sasl_mechanism": "OAUTHBEARER", "oauth_token_url": url, "oauth_extensions": "cluster=a", **client}


@pytest.fixture
def aws_environment(monkeypatch, tmp_path):
    """Dummy credentials, and no way for the AWS SDK to look up any others."""
    get_token_cache.cache_clear()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "missing"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")


def apply_provisioning_script(cluster, script):
    """Do what `kafka-topics.sh` and `kafka-acls.sh` would."""
    with cluster.open_admin() as admin:
        for program, *arguments in (shlex.split(line) for line in script.splitlines() if line.startswith("kafka-")):
            values = defaultdict(list)
            for option, value in pairwise([*arguments, "kafka-cluster"]):
                values[option].append(value)
            if program == "kafka-topics.sh":
                configs = dict(config.split("=") for config in values["--config"])
                spec = {"num_partitions": int(values["--partitions"][0]), "configs": configs}
                admin.create_topics({values["--topic"][0]: spec})
                continue
            (resource_type,) = values.keys() & {"--topic", "--group", "--cluster"}
            resource = ResourcePattern(ResourceType[resource_type[2:].upper()], values[resource_type][0])
            operations = (ACLOperation[to_snake(name).upper()] for name in values["--operation"])
            principal = values["--allow-principal"][0]
            admin.create_acls([ACL(principal, "*", name, ACLPermissionType.ALLOW, resource) for name in operations])


def test_a_worker_with_only_the_printed_acls_outlives_its_tokens_and_logs_no_secret(
    oauth_kafka, oauth_settings, endpoint, models_dir, tmp_path, caplog
):
    admin_cluster, topics = Cluster(oauth_kafka.address), make_unique_topics(partitions=1)
    cluster, endpoint.lifetime_s = Cluster(oauth_kafka.addresses["OAUTH"], KafkaSettings(**oauth_settings)), 4
    env = {f"TRIPCAST_KAFKA__{name.upper()}": value for name, value in oauth_settings.items()}
    env |= {"TRIPCAST_SOURCES": '{"trips": {"topic": "trips", "stream": "travel"}}', "TRIPCAST_TOPICS__PARTITIONS": "1"}
    create_source_topics(admin_cluster, {"trips": 1, "other-teams": 1})
    apply_provisioning_script(admin_cluster, run_command(cluster, topics, "topics", "print", **env).stdout)
    wait_until(cluster.describe_broker_configs)
    assert "other-teams" not in cluster.list_topics()
    events = []
    with WorkerProcess(cluster.broker, topics, models_dir, tmp_path / "state", env, DEBUG_LEVEL_PROGRAM) as worker:
        worker.wait_until_ready()
        final_token_count = len(endpoint.tokens) + 2
        while len(endpoint.tokens) < final_token_count:  # The broker closes each connection whose token has expired.
            events.append(Travel(f"u{len(events)}", "t1", 1_700_000_000))
            produce_messages(admin_cluster, "trips", [(None, encode_record(events[-1]))])
            wait_until_committed(admin_cluster, topics, worker, ["trips"])
        assert worker.stop() == 0
    assert not audit.find_mismatched_users(
        audit.read_changelog_rows(cluster, topics), audit.compute_expected_rows(events)
    )
    caplog.set_level(logging.DEBUG)
    assert run_command(cluster, topics, "topics", "check", **env).stdout.count(" ok\n") == len(ALL_STREAMS)
    assert "travel" in run_command(cluster, topics, "archive", "--data", tmp_path / "archive", **env).stdout
    assert "DEBUG" in worker.log
    assert not [secret for secret in (CLIENT_SECRET, *endpoint.tokens) if secret in worker.log + caplog.text]


def test_a_token_error_names_its_cause_and_no_secret(oauth_kafka, oauth_settings, endpoint):
    def list_topics(**overrides):
        settings = KafkaSettings(**oauth_settings | overrides, connect_seconds=1)
        return Cluster(oauth_kafka.addresses["OAUTH"], settings).list_topics()

    with pytest.raises(UserError, match="cannot get a token from .*invalid_client") as raised:
        list_topics(oauth_client_secret="not-the-secret")
    assert "not-the-secret" not in str(raised.value)
    endpoint.lifetime_s = -0.5
    with pytest.raises(UserError, match="invalid_token|rejected token"):
        list_topics()
    endpoint.is_available = False
    with pytest.raises(UserError, match="cannot get a token from .*503"):
        list_topics()


def test_a_token_is_renewed_at_half_its_lifetime_and_outlasts_an_outage_of_the_endpoint(monkeypatch):
    responses = iter([("first", 100), None, ("second", 100), None])

    def fetch_token():
        if (response := next(responses)) is None:
            raise TokenError("unavailable")
        return response

    def get_token_at(now):
        monkeypatch.setattr("streams.kafka.oauth.time", SimpleNamespace(time=lambda: now))
        return cache.get_token()

    cache = TokenCache(fetch_token)
    assert list(map(get_token_at, (0, 49, 50, 60, 75, 124))) == [*["first"] * 4, "second", "second"]
    with pytest.raises(TokenError):
        get_token_at(175)


def test_both_clients_get_a_signed_msk_token(aws_environment):
    sync_arguments, async_arguments = (
        build_client_arguments(KafkaSettings(**MSK_SETTINGS), "127.0.0.1:9098", is_async) for is_async in (False, True)
    )
    assert (sync_arguments["security_protocol"], sync_arguments["sasl_mechanism"]) == ("SASL_SSL", "OAUTHBEARER")
    token = sync_arguments["sasl_oauth_token_provider"].token()
    assert asyncio.run(async_arguments["sasl_oauth_token_provider"].token()) == token
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token + "==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"] and query["X-Amz-Signature"]
    assert re.fullmatch(r"AKIDEXAMPLE/\d{8}/eu-west-1/kafka-cluster/aws4_request", query["X-Amz-Credential"][0])


def test_incomplete_aws_credentials_are_reported(aws_environment, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(UserError, match="cannot sign an MSK IAM token: .*AWS_SECRET_ACCESS_KEY"):
        get_token_cache(KafkaSettings(**MSK_SETTINGS)).get_token()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sasl_mechanism": "OAUTHBEARER"}, "oauth_token_url must be set together"),
        ({"oauth_token_url": "https://login.example.com"}, "oauth_client_secret must be set together"),
        ({"oauth_token_url": "http://example.com", "oauth_client_id": "a", "oauth_client_secret": "b"}, "https"),
        (MSK_SETTINGS | {"tls": False}, "needs tls"),
        (MSK_SETTINGS | {"aws_region": None}, "aws_region must be set together"),
        (MSK_SETTINGS | {"username": "a", "password": "b"}, "PLAIN or SCRAM"),
    ],
)
def test_incomplete_token_settings_are_rejected(settings, message):
    with pytest.raises(ValidationError, match=message):
        KafkaSettings(**settings)
