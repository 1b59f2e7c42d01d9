"""`tripcast demo`, run as a user runs it."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest
from platformdirs import user_cache_path

from model.artifacts.registry import Registry
from model.engine import Engine
from model.pipeline.kernel import rank_users
from model.settings import Rules
from offline.synthetic.vocabulary import HOTEL_ASPECTS
from streams.local_broker.local_kafka import HOST, find_free_ports
from tests.fixtures.brokers import wait_until
from tests.streams.web.calls import AUTH_HEADERS, TOKEN, send_request
from tripcast.demo import model_cache
from tripcast.demo.model_cache import ModelCache
from tripcast.demo.precompile import build_zero_bundle
from tripcast.demo.run import find_last_step


@contextmanager
def run_demo_process(directory, *arguments, **variables):
    """The running demo. On exit, asserts that it left no process and no temporary file."""
    temp_directory, output_file = directory / "scratch", directory / "out.txt"
    temp_directory.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "tripcast", "demo", "--no-browser", "--port", "0", *arguments]
    with output_file.open("w") as file:
        # The model cache is the test's own, and the kernel cache is shared.
        kernel_cache = os.environ.get("NUMBA_CACHE_DIR") or str(user_cache_path("tripcast") / "kernels")
        caches = {"XDG_CACHE_HOME": str(directory / "cache"), "NUMBA_CACHE_DIR": kernel_cache}
        env = os.environ | {"TMPDIR": str(temp_directory)} | caches | variables
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, cwd=directory, env=env)

    def wait_for_output(expected_text=""):
        wait_until(lambda: expected_text in output_file.read_text() or process.poll() is not None, timeout_s=600)
        assert expected_text in output_file.read_text()
        return output_file.read_text()

    try:
        wait_for_output("starting the worker")
        children = process.children(recursive=True)
        assert children
        yield process, wait_for_output
        wait_until(lambda: not any(map(is_alive, children)), timeout_s=30)
        assert process.returncode == -signal.SIGKILL or not list(temp_directory.glob("tripcast-demo-*"))
    finally:
        if process.poll() is None:
            process.kill()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def parse_titles_after(heading, text):
    lines = text[text.index(heading) :].split("\n\n")[0].splitlines()[1:]
    return [re.split(r"\s{2,}", line[5:])[0] for line in lines]


def parse_summary_counts(text):
    return [int(count) for count in re.fullmatch(r"(\d+) events in, (\d+) lists out", text.splitlines()[-1]).groups()]


@pytest.mark.embedded_broker
def test_lists_reflect_shopping_moves_and_reviews_until_the_deadline(tmp_path):
    (tmp_path / "tripcast.toml").write_text(f'[http]\ntoken = "{TOKEN}"\n')
    # Other settings meant for real workers must not leak into the demo.
    with run_demo_process(tmp_path, "--seconds", "12", "--pace", "0", TRIPCAST_WORKER__COLD_ONLY="true") as (
        process,
        wait_for_output,
    ):
        text = wait_for_output("Zoe is unknown")
        url = re.search(r"Dashboard: (\S+)", text)[1]
        assert send_request(url, "/v1/showcase").status == 401
        assert b"Ski goggles" in send_request(url, "/v1/showcase", headers=AUTH_HEADERS).body
        assert [report["state"] for report in send_request(url, "/v1/campaigns", headers=AUTH_HEADERS).json] == [
            "active"
        ] * 2
        assert [report["name"] for report in send_request(url, "/v1/placements", headers=AUTH_HEADERS).json] == [
            "home",
            "email",
        ]
        assert process.wait(120) == 0
    assert min(parse_summary_counts(wait_for_output())) > 0 and TOKEN not in wait_for_output()

    ski_titles = parse_titles_after("Mia, in Berlin, shops for ski", text)
    assert re.search("Nordkette|Vallée Blanche", ski_titles[0])
    assert re.search("Barceloneta|Vouliagmeni|Cascais", parse_titles_after("Omar, in Berlin, shops for swim", text)[0])
    titles_after_move = parse_titles_after("Mia moves to Tokyo", text)
    assert titles_after_move[0] not in ski_titles
    assert titles_after_move[0] not in parse_titles_after("Mia books", text)
    assert re.search(r"Mia opens the placement home.*\n.*\n  2\. .* Lisbon +\[promoted\]", text)
    for name, aspect in (("Priya", "quiet"), ("Tom", "pool")):
        assert parse_titles_after(f"{name} asks for a hotel", text)[0] in [
            title.format("Kyoto") for title in HOTEL_ASPECTS[aspect].title_templates
        ]

    with run_demo_process(tmp_path, "--seconds", "600", "--pace", "0") as (process, wait_for_output):
        second_text = wait_for_output("Mia moves to Tokyo")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    assert "training" in text and "training" not in second_text
    assert parse_titles_after("Mia, in Berlin, shops for ski", second_text)[0] == ski_titles[0]


@pytest.mark.embedded_broker
def test_the_demo_s_api_requires_the_token_of_the_environment(tmp_path):
    def is_listening():
        with socket.socket() as client:
            return client.connect_ex((HOST, port)) == 0

    (port,) = find_free_ports(1)
    with run_demo_process(tmp_path, "--port", str(port), TRIPCAST_HTTP__TOKEN=TOKEN) as (process, wait_for_output):
        wait_until(is_listening)
        assert send_request(f"http://{HOST}:{port}", "/v1/showcase").status == 401
        assert send_request(f"http://{HOST}:{port}", "/v1/showcase", headers=AUTH_HEADERS).status == 200
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0, wait_for_output()


def test_ctrl_c_leaves_no_topic_on_a_real_broker(tmp_path, cluster):
    with (
        run_demo_process(tmp_path, "--broker", cluster.broker) as (process, wait_for_output),
        cluster.open_admin() as admin,
    ):
        prefix = re.search(r"tripcast-demo-\w+", wait_for_output())[0]
        assert f"{prefix}.behaviour" in admin.list_topics()
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0, wait_for_output()
        wait_until(lambda: not any(name.startswith(prefix) for name in admin.list_topics()), timeout_s=30)
    assert parse_summary_counts(wait_for_output())[1] == 0


@pytest.mark.embedded_broker
def test_killing_the_demo_leaves_no_process(tmp_path):
    with run_demo_process(tmp_path) as (process, _):
        process.kill()
        assert process.wait(60) == -signal.SIGKILL


def test_a_cached_model_is_restored_unless_its_inputs_differ_or_it_is_damaged(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(model_cache, "user_cache_path", lambda _: tmp_path / "cache")
    registry, cache = Registry(tmp_path / "trained"), ModelCache("inputs")
    registry.promote_version(version := registry.add_bundle(bundle))
    assert not cache.restore_models(tmp_path / "empty")
    cache.store_models(tmp_path / "trained")
    assert cache.restore_models(tmp_path / "restored") and Registry(tmp_path / "restored").get_live_version() == version
    assert not ModelCache("other inputs").restore_models(tmp_path / "other")
    (cache.directory / version / "items.ann").write_bytes(b"damaged")
    assert not cache.restore_models(tmp_path / "damaged") and not (tmp_path / "damaged").exists()


def test_the_training_progress_omits_the_totals_by_stage():
    output = "[   1.0s] training LHRM\n[  12.5s] indexing the items\n[  13.0s] seconds in tasks: training LHRM 6.9\n"
    assert find_last_step(output) == "indexing the items"
    assert find_last_step("[   1.0s] training") is None


def test_precompiling_builds_the_kernel_that_a_trained_model_needs(bundle):
    Engine(bundle, Rules()).warm_up()
    expected_signatures = list(rank_users.signatures)
    Engine(build_zero_bundle(), Rules()).warm_up()
    assert rank_users.signatures == expected_signatures
