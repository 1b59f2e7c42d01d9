"""Bearer tokens for SASL OAUTHBEARER and the schema registry: OAuth 2.0 client credentials, or AWS MSK IAM."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from functools import cache, partial

from aiokafka import abc as aiokafka_abc
from aiokafka import errors as aiokafka_errors
from kafka import errors as kafka_errors
from kafka.net.sasl import oauth as kafka_oauth

from model.errors import UserError
from streams.settings import KafkaSettings, OAuthSettings

log = logging.getLogger(__name__)

_REQUEST_TIMEOUT_S = 5
_DEFAULT_LIFETIME_S = 60  # for an endpoint that omits expires_in
_REFRESH_FRACTION = 0.5  # of a token's lifetime; a broker ends a session when its token expires


class TokenError(UserError):
    """No valid token is available."""


class TokenCache:
    """Shared by all clients and threads. `fetch_token` returns a token and its lifetime in seconds."""

    def __init__(self, fetch_token: Callable[[], tuple[str, float]]) -> None:
        self._fetch_token = fetch_token
        self._lock = threading.Lock()
        self._token, self._refresh_at, self._expires_at = "", 0.0, 0.0

    def get_token(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._refresh_at:
                try:
                    self._token, lifetime_s = self._fetch_token()
                    self._refresh_at, self._expires_at = now + lifetime_s * _REFRESH_FRACTION, now + lifetime_s
                except TokenError as error:
                    if (now := time.time()) >= self._expires_at:
                        raise
                    log.warning("%s; the current token is still valid", error)
                    self._refresh_at = now + (self._expires_at - now) * _REFRESH_FRACTION
            return self._token


@cache
def get_token_cache(settings: OAuthSettings) -> TokenCache:
    if isinstance(settings, KafkaSettings) and settings.aws_region:
        return TokenCache(partial(_sign_msk_token, settings.aws_region))
    return TokenCache(partial(_request_oauth_token, settings))


class SyncTokenProvider(kafka_oauth.AbstractTokenProvider):
    """For kafka-python. A connection error makes the client retry."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings

    def token(self) -> str:
        try:
            return get_token_cache(self._settings).get_token()
        except TokenError as error:
            raise kafka_errors.KafkaConnectionError(str(error)) from None

    def extensions(self) -> dict[str, str]:
        return self._settings.parse_extensions()


class AsyncTokenProvider(aiokafka_abc.AbstractTokenProvider):
    """For aiokafka. A connection error makes the client retry."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._last_error = ""

    async def token(self) -> str:
        try:
            token = await asyncio.to_thread(get_token_cache(self._settings).get_token)
        except TokenError as error:
            if str(error) != self._last_error:
                log.warning("%s", error)
            self._last_error = str(error)
            raise aiokafka_errors.KafkaConnectionError(str(error)) from None
        self._last_error = ""
        return token

    def extensions(self) -> dict[str, str]:
        return self._settings.parse_extensions()


def _request_oauth_token(settings: OAuthSettings) -> tuple[str, float]:
    import httpx2
    from authlib.common.errors import AuthlibBaseError
    from authlib.integrations.httpx_client import OAuth2Client

    assert settings.oauth_client_secret is not None
    secret = settings.oauth_client_secret.get_secret_value()
    try:
        with OAuth2Client(
            settings.oauth_client_id, secret, scope=settings.oauth_scope, timeout=_REQUEST_TIMEOUT_S
        ) as client:
            response = client.fetch_token(settings.oauth_token_url, grant_type="client_credentials")
        return response["access_token"], float(response.get("expires_in") or _DEFAULT_LIFETIME_S)
    except (AuthlibBaseError, httpx2.HTTPError) as error:
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
    except KeyError, TypeError, ValueError:
        cause = "the response has no access_token"
    raise TokenError(f"cannot get a token from {settings.oauth_token_url}: {cause}")


def _sign_msk_token(region: str) -> tuple[str, float]:
    """The signer takes its credentials from the AWS SDK's default chain."""
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        token, expires_at_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except AttributeError:  # the signer does not check whether the chain found credentials
        raise TokenError("cannot sign an MSK IAM token: no AWS credentials were found") from None
    except (BotoCoreError, ClientError, ValueError) as error:
        raise TokenError(f"cannot sign an MSK IAM token: {error}") from None
    return token, expires_at_ms / 1000 - time.time()
