"""The dashboard's worker, model and dead-letter panels, in Chromium."""

import json
import shutil
import time

import pytest
from playwright.sync_api import expect

from model.artifacts.registry import POINTER_FILE, Registry
from streams.web.backend import Refusal
from tests.streams.web.calls import TOKEN


def expect_no_healthy_indicator(page):
    expect(page.locator("#health")).to_have_text("The worker does not respond")
    assert page.locator(".good, .badge.live, .gauge path").count() == 0
    assert page.locator(".gauge b").all_inner_texts() == ["–"] * 4
    assert "ready" not in page.locator("#workers").inner_text()
    assert page.locator(".user-view.stale").count() == 1


def test_a_stopped_worker_does_not_look_healthy(open_dashboard, worker_group):
    worker, peer = worker_group.workers
    peer_url = peer.url
    page = open_dashboard(f"{worker.url}/#user=ann", TOKEN)
    expect(page.locator("#workers .badge.live")).to_have_count(2)
    expect(page.locator("#picks li")).to_have_count(20)

    peer.kill()
    expect(page.locator("#health")).not_to_have_text("2 workers ready")
    assert page.locator("#workers tr", has_text=peer_url).locator(".badge.live").count() == 0

    for stop_worker in (worker.suspend, worker.kill):
        worker.resume()
        expect(page.locator("#health")).to_have_text("1 worker ready")
        expect(page.locator(".badge.live")).to_have_text(["live", "ready"])
        expect(page.locator(".stale")).to_have_count(0)
        stop_worker()
        expect_no_healthy_indicator(page)


def test_a_refused_model_is_shown_as_refused_and_the_served_one_as_live(
    open_dashboard, start_worker, models_dir, bundle, tmp_path
):
    registry = Registry(shutil.copytree(models_dir, tmp_path / "models"))
    page = open_dashboard(start_worker(models=registry.directory).wait_until_ready().url)
    damaged_version = registry.add_bundle(bundle)
    (registry.get_bundle_directory(damaged_version) / "items.ann").write_bytes(b"truncated")
    (registry.directory / POINTER_FILE).write_text(json.dumps({"live": damaged_version}))

    expect(page.locator("#models .badge")).to_have_text(["refused", "live"])
    expect(page.locator("#models tr", has_text="refused")).to_contain_text("does not match its checksum")
    expect(page.locator("#models tr:has(.badge.live) code")).to_have_text(bundle.version)
    expect(page.locator("#workers")).to_contain_text("does not match its checksum")
    assert page.locator("#models").evaluate("table => table.parentNode.scrollWidth <= table.parentNode.clientWidth")


@pytest.mark.parametrize("width", [320, 390, 768, 1024, 1440])
def test_dead_letters_and_worker_problems_are_readable_at_every_width(start_memory_server, open_dashboard, width):
    url, backend = start_memory_server()
    cause = "lat must be between -90 and 90, and this record has a value outside that range"
    backend.dead_letters = [Refusal(int(time.time() * 1000), "tripcast-demo-0123abcd.behaviour", 3, 123_456_789, cause)]
    backend.readiness_error = cause
    page = open_dashboard(url, width=width)
    for table in (page.locator("#dead-letters"), page.locator("#workers")):
        box = table.locator(".cause").bounding_box()
        assert box["width"] >= 150 and box["height"] <= 80
        assert table.evaluate("table => table.parentNode.scrollWidth <= table.parentNode.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
