"""URLs as locations: parsing, and the same behaviour as paths."""

import io
import pickle
import random
from pathlib import Path

import polars as pl
import psutil
import pytest

from model.errors import UserError
from model.storage import store_url as store_url_module
from model.storage.atomic import replace_file
from model.storage.clients import StoreError
from model.storage.locations import cache_listings, get_relative_parts, list_matches, open_store, parse_location
from model.storage.parquet import scan_parquet_files
from tests.fixtures.object_store import HOST, upload_tree
from tests.support.cli import run_tripcast
from tripcast.settings import load_settings


@pytest.mark.parametrize("url", ["s3://bucket", "gs://my_bucket.eu/a/b", "az://container/my data/50%#é"])
def test_a_url_survives_joining_printing_and_pickling(url, monkeypatch):
    location = parse_location(f"{url}/") / "x/y.csv"
    assert (str(location), location.name, location.suffix) == (f"{url}/x/y.csv", "y.csv", ".csv")
    assert pickle.loads(pickle.dumps(cache_listings(location))) == location == parse_location(str(location))
    monkeypatch.setenv("TRIPCAST_MODELS", url)
    settings = load_settings(data=url)
    assert settings.models == settings.data == location.parent.parent


@pytest.mark.parametrize("text", ["models", "/srv/a:b", "./s3://x", "2027-01-01T03:15"])
def test_any_other_text_is_a_path(text):
    assert parse_location(text) == Path(text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("retrain", "--models", "hdfs://user:secret@host/x"), "setting models: the URL scheme hdfs:// is not"),
        (("archive", "--data", "s3a://bucket/x"), "setting data: the URL scheme s3a:// is not"),
        (("models", "list", "--models", "s3:/bucket/x"), "must have the form s3://BUCKET/PREFIX"),
        (("retrain", "--data", "s3://key:secret@bucket/x"), "with no credentials"),
        (("retrain", "--data", "az://container/x?sig=secret"), "with no credentials"),
        (("worker", "--state", "s3://bucket/x"), "setting state: expected a local path"),
    ],
)
def test_an_invalid_url_is_refused_and_creates_no_directory(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause) as error:
        run_tripcast(*arguments, OMP_NUM_THREADS="1")
    assert "secret" not in str(error.value) and not list(tmp_path.iterdir())


def test_the_test_server_uses_only_loopback(object_store):
    connections = psutil.Process(object_store.process.pid).net_connections("inet")
    assert {address.ip for item in connections for address in (item.laddr, item.raddr) if address} == {HOST}


def test_a_store_is_rooted_at_its_location(store_url, tmp_path):
    for location in (store_url / "new", tmp_path / "new"):
        open_store(location).put("a/b", b"content")
        assert (location / "a/b").read_bytes() == b"content"


def test_globs_match_the_same_entries_as_on_disk(store_url, tmp_path):
    rng = random.Random(0)
    for _ in range(25):
        directory = tmp_path.joinpath(*rng.choices(["a", "a-b", ".c", "k=1%20 é"], k=rng.randrange(4)))
        directory.mkdir(parents=True, exist_ok=True)
        (directory / rng.choice(["x.csv", "y.parquet", "[z]"])).write_bytes(b"1")
    url = cache_listings(upload_tree(tmp_path, store_url))

    def describe_matches(root, pattern):
        return [(get_relative_parts(match, root), match.is_dir()) for match in list_matches(root, pattern)]

    segments = ["*", "**", "a", "a*", "?-[bc]", "*.csv", "k=*", "[[]z]", "missing", "x.csv"]
    patterns = {"/".join(rng.choices(segments, k=rng.randint(1, 3))) + rng.choice(["", "", "/"]) for _ in range(200)}
    for pattern in sorted(patterns):
        assert set(describe_matches(url, pattern)) == set(describe_matches(tmp_path, pattern)), pattern
    assert describe_matches(url, "**/*") == describe_matches(tmp_path, "**/*")


def test_a_large_object_is_read_whole_or_not_at_all(store_url):
    content = random.Random(0).randbytes(store_url_module.DOWNLOAD_RANGE_BYTES + 100)
    replace_file(url := store_url / "large", content)
    url.download(copy := io.BytesIO())
    assert copy.getvalue() == content
    with url.open("rb", buffering=10) as reader:
        assert reader.read(10) == content[:10]
        url.upload(b"replaced" * 10)
        with pytest.raises(StoreError, match=f"cannot read {url}"):
            reader.read(10)


def test_queries_on_objects_equal_those_on_files(store_url, tmp_path):
    frames = [pl.DataFrame({"a": [1, 2, 3], "b": list("xyz")}), pl.DataFrame({"a": [4, 5]})]
    for index, frame in enumerate(frames):
        frame.write_parquet(tmp_path / str(index))
    remote, local = (
        scan_parquet_files(list_matches(root, "*"), frames[0].schema)
        for root in (upload_tree(tmp_path, store_url), tmp_path)
    )
    for query in (
        lambda rows: rows,
        lambda rows: rows.filter(pl.col("a") % 2 == 0).select("b"),
        lambda rows: rows.with_row_index().filter(pl.col("a") > 2).select("index"),
        lambda rows: rows.head(4).filter(pl.col("a") > 1),
        lambda rows: rows.select(pl.len()),
    ):
        for engine in ("in-memory", "streaming"):
            assert query(remote).collect(engine=engine).equals(query(local).collect())
    with pytest.raises(FileNotFoundError, match="missing"):
        scan_parquet_files([store_url / "missing"], frames[0].schema).collect()
