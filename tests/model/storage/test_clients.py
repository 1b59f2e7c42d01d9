"""Credentials, and errors that name their cause and no secret."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from model.storage.clients import StoreError, get_client, summarize_error
from model.storage.conditional import ConditionalFile
from model.storage.locations import parse_location
from tests.fixtures.object_store import ACCESS_KEY, HOST, SECRET_KEY

STS_RESPONSE = f"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>{ACCESS_KEY}</AccessKeyId><SecretAccessKey>{SECRET_KEY}</SecretAccessKey><SessionToken></SessionToken>
<Expiration>2100-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


@contextmanager
def serve_response(content, headers):
    """Yields the URL of a server with one fixed response, and the list of the headers and body of each request."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0)))))
            self.send_response(200)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_PUT = do_POST = do_GET

    with HTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}", requests
        finally:
            server.shutdown()


def test_a_profile_supplies_the_credentials_and_the_endpoint(store_url, object_store, tmp_path, monkeypatch):
    endpoint = object_store.env["AWS_ENDPOINT_URL"]
    (tmp_path / "config").write_text(
        f"[profile p]\nendpoint_url={endpoint}\naws_access_key_id={ACCESS_KEY}\naws_secret_access_key={SECRET_KEY}\n"
    )
    for name in ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "p")
    assert store_url.client.config["endpoint"] == endpoint  # before any request, which would otherwise go to AWS
    (store_url / "file").upload(b"content")
    assert (store_url / "file").read_bytes() == b"content"


def test_a_web_identity_is_exchanged_for_credentials(store_url, tmp_path, monkeypatch):
    with serve_response(STS_RESPONSE.encode(), {}) as (sts_url, requests):
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", sts_url)
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/tripcast")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        with pytest.raises(StoreError, match="No such file.*token"):
            (store_url / "file").read_bytes()
        (tmp_path / "token").write_text("dummy-token")
        (store_url / "file").upload(b"content")
    assert [b"WebIdentityToken=dummy-token" in body for _, body in requests] == [True]


def test_a_conditional_write_to_google_cloud_storage_names_the_generation(monkeypatch, request):
    request.addfinalizer(get_client.cache_clear)
    headers = {"ETag": '"tag"', "x-goog-generation": "7", "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    with serve_response(b"old", headers) as (url, requests):
        account = {"gcs_base_url": url, "disable_oauth": True}
        account |= dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        monkeypatch.setenv("GOOGLE_BASE_URL", url)
        monkeypatch.setenv("GOOGLE_ALLOW_HTTP", "true")
        file = ConditionalFile(parse_location("gs://bucket/live.json"))
        file.write_content(b"first")
        assert file.read_content() == b"old"
        file.write_content(b"new")
    assert [headers["x-goog-if-generation-match"] for headers, _ in requests] == ["0", None, "7"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "403 Forbidden .SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials"),
        ({"AWS_PROFILE": "absent"}, "absent.* could not be found"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1"}, "AWS_ENDPOINT_URL.* must have the form"),
    ],
)
def test_a_wrong_configuration_is_named_in_one_line(store_url, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StoreError, match=f"s3://{store_url.bucket}.*{cause}") as error:
        (store_url / "file").read_bytes()
    assert "\n" not in str(error.value) and "-secret" not in str(error.value)


def test_a_missing_bucket_is_not_mistaken_for_a_missing_object(store_url):
    with pytest.raises(FileNotFoundError):
        (store_url / "file").read_bytes()
    with pytest.raises(StoreError, match="bucket does not exist"):
        parse_location("s3://absent/file").read_bytes()


def test_a_summary_has_no_query_body_or_duration():
    error = ValueError(
        "Error performing GET https://host/a?sig=secret in 2.5s, after 10 retries, max_retries: 10 - 403 Forbidden: "
        "<Error><Code>Denied</Code><CanonicalRequest>token:secret</CanonicalRequest></Error>\n\nDebug source: secret"
    )
    assert summarize_error(error) == "Error performing GET https://host/a - 403 Forbidden (Denied)"
