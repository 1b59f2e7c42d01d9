"""Connection arguments for every Kafka client: bootstrap servers, TLS and SASL."""

import logging
import ssl
from typing import Any

from model.errors import UserError
from streams.kafka.oauth import AsyncTokenProvider, SyncTokenProvider
from streams.settings import KafkaSettings

# At DEBUG level these log whole configurations and raw SASL requests, which contain the password or token.
_SECRET_LEAKING_LOGGERS = (
    *("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser", "aiokafka.conn"),
    *("authlib", "botocore"),
)


def build_client_arguments(settings: KafkaSettings, broker: str, is_async: bool = False) -> dict[str, Any]:
    """Return keyword arguments for any kafka-python client, or if `is_async` for any aiokafka client."""
    transport = "SSL" if settings.tls else "PLAINTEXT"
    arguments: dict[str, Any] = {"bootstrap_servers": parse_bootstrap_servers(broker), "security_protocol": transport}
    if settings.tls:
        arguments["ssl_context"] = _create_ssl_context(settings)
    if settings.sasl_mechanism:
        _disable_secret_logging()
        arguments["security_protocol"] = f"SASL_{transport}"
    if settings.uses_token:  # MSK accepts its IAM tokens through OAUTHBEARER
        provider = AsyncTokenProvider(settings) if is_async else SyncTokenProvider(settings)
        arguments |= {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": provider}
    elif settings.password is not None:
        arguments |= {
            "sasl_mechanism": settings.sasl_mechanism,
            "sasl_plain_username": settings.username,
            "sasl_plain_password": settings.password.get_secret_value(),
        }
    return arguments


def _create_ssl_context(settings: KafkaSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # With a password of None, OpenSSL would prompt for one on the terminal.
            password = settings.key_password.get_secret_value() if settings.key_password else ""
            context.load_cert_chain(settings.cert_file, settings.key_file, password)
    except ssl.SSLError as error:
        raise UserError(f"cannot load kafka.ca_file, cert_file or key_file: {error}") from None
    return context


def parse_bootstrap_servers(broker: str) -> list[str]:
    """Split and validate a comma-separated `HOST:PORT` list."""
    servers = [server.strip() for server in broker.split(",")]
    for server in servers:
        host, _, port = server.rpartition(":")
        if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
            raise UserError(f"the broker must be HOST:PORT, or a comma-separated list of them, not {broker!r}")
    return servers


def _disable_secret_logging() -> None:
    for name in _SECRET_LEAKING_LOGGERS:
        logger = logging.getLogger(name)
        logger.setLevel(max(logger.getEffectiveLevel(), logging.INFO))
