"""The obstore client of each cloud, and its errors as OSError."""

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache

from obstore.exceptions import BaseError
from obstore.store import AzureStore, GCSStore, ObjectStore, S3Store

# boto3 refreshes temporary credentials at least this long before they expire.
_AWS_CREDENTIAL_TTL = timedelta(minutes=10)


class StoreError(OSError):
    """A request to an object store failed."""


def _build_s3_store(bucket: str, *, prefix: str | None) -> S3Store:
    """obstore's own credential chain has no profiles or SSO, so boto3 reads the AWS configuration."""
    import boto3
    import botocore.session
    from botocore.configprovider import ConfiguredEndpointProvider
    from obstore.auth.boto3 import Boto3CredentialProvider

    core = botocore.session.Session()
    session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION"))
    endpoint = ConfiguredEndpointProvider(core.full_config, core.get_scoped_config(), "s3").provide()
    if endpoint and not re.fullmatch(r"https?://[^\s/@]+(/\S*)?", endpoint):  # obstore would panic
        raise ValueError("AWS_ENDPOINT_URL, or the profile's endpoint_url, must have the form https://HOST[:PORT]")
    if session.get_credentials() is None:
        raise ValueError("no AWS credentials were found; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret key")
    provider = Boto3CredentialProvider(session, ttl=_AWS_CREDENTIAL_TTL)
    return S3Store(
        bucket, prefix=prefix, config={"endpoint": endpoint} if endpoint else {}, credential_provider=provider
    )


STORE_BUILDERS: dict[str, Callable[..., ObjectStore]] = {"s3": _build_s3_store, "gs": GCSStore, "az": AzureStore}


@cache
def get_client(scheme: str, bucket: str, prefix: str = "") -> ObjectStore:
    """One client per process, because it holds the connection pool and the credentials."""
    try:
        return STORE_BUILDERS[scheme](bucket, prefix=prefix or None)
    except Exception as error:  # obstore, boto3 and a profile's credential process each raise their own types
        raise StoreError(f"cannot open {scheme}://{bucket}: {summarize_error(error)}") from None


@contextmanager
def translate_errors(operation: str, url: object) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except FileNotFoundError as error:
        if "NoSuchBucket" in str(error) or "ContainerNotFound" in str(error):
            raise StoreError(f"cannot {operation} {url}: its bucket does not exist") from None
        raise FileNotFoundError(errno.ENOENT, "No such object", str(url)) from None
    except (BaseError, ValueError) as error:
        raise StoreError(f"cannot {operation} {url}: {summarize_error(error)}") from None


def summarize_error(error: BaseException) -> str:
    """One line, without query strings and response bodies, which can hold tokens and signatures.

    Durations and retry counts are removed too, so that one cause always gives one message.
    """
    text = str(error).strip()
    summary = re.split(r"\n|<\?xml|<Error|\{", text, maxsplit=1)[0]
    summary = re.sub(r"\?\S+| in [\d.]+\w*s\b(, after .*?(?= - ))?", "", summary).rstrip(": \ufeff")
    error_code = re.search(r"<Code>(\w+)</Code>", text)
    return f"{summary} ({error_code[1]})" if error_code else summary
