import asyncio
import shutil
import threading
from contextlib import ExitStack
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
import pytest
from playwright.sync_api import expect, sync_playwright

from model.engine import Engine
from model.settings import Placement, Rules
from offline.synthetic.cities import CITIES
from streams.kafka.topics import create_topics
from streams.settings import HttpSettings, TopicSettings
from streams.web.listener import bind_listener
from streams.web.server import start_server
from streams.web.showcase import City, Person, Product, Showcase
from tests.fixtures.brokers import make_unique_topics, skip_outside_ci
from tests.streams.web.calls import AUTH_HEADERS, TOKEN, send_request
from tests.streams.web.memory_backend import MemoryBackend
from tests.support.workers import WorkerProcess

# The headless shell opens a page in a fraction of the CPU time, because it has no browser window to build.
CHROMIUM_PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PLACEMENTS = {
    "home": Placement(k=6, max_per_place=2, fields=["lat"], push=True),
    "email": Placement(
        k=3,
        filter={"and": [{"field": "place", "eq": {"user": "home"}}, {"field": "price", "lte": 120}]},
        fields=["place", "price"],
    ),
}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="session")
def loaded_kernels(bundle):
    """Compiling them during a request would exceed the client's timeout."""
    Engine(bundle, Rules()).warm_up()


@pytest.fixture
def start_memory_server(loaded_kernels, bundle, models_dir):
    """Starts an HTTP server over a MemoryBackend with the given settings, and returns its URL and the backend."""
    loop, stop_event, runners = asyncio.new_event_loop(), asyncio.Event(), []

    def run_loop():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(stop_event.wait())

    thread = threading.Thread(target=run_loop)
    thread.start()

    def start_memory_server(**options):
        settings = HttpSettings(port=0, **options)
        backend = MemoryBackend(Engine(bundle, Rules(), PLACEMENTS), models_dir)
        listener = bind_listener(settings)
        runners.append(asyncio.run_coroutine_threadsafe(start_server(backend, settings, listener), loop).result())
        return listener.url, backend

    yield start_memory_server
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(stop_event.set)
    thread.join()


class WorkerGroup(NamedTuple):
    topics: TopicSettings
    workers: list[WorkerProcess]


@pytest.fixture(scope="module")
def worker_group(cluster, models_dir, world, tmp_path_factory):
    """Two real workers on Apache Kafka, with a token and a showcase."""
    directory, topics = tmp_path_factory.mktemp("group"), make_unique_topics()
    create_topics(cluster, topics)
    showcase = Showcase(
        people=[Person("visitor", "Vera")],
        products=[
            Product(product.item_id, product.title, product.category, product.title == "Ski goggles")
            for product in world.products
        ],
        cities=[City(city.name, city.lat, city.lon) for city in CITIES],
    )
    (directory / "showcase.json").write_bytes(msgspec.json.encode(showcase))
    settings = {"http__showcase": directory / "showcase.json", "http__token": TOKEN, "worker__session_timeout_s": 6}
    with ExitStack() as stack:
        workers = [
            stack.enter_context(WorkerProcess(cluster.broker, topics, models_dir, directory / name, **settings))
            for name in ("first", "second")
        ]

        def is_group_balanced():
            reports = send_request(workers[0].url, "/v1/workers", headers=AUTH_HEADERS).json
            return len(reports) == 2 and all(
                not report["problem"] and report["status"]["partitions"] for report in reports
            )

        workers[1].wait_until_ready()
        workers[0].wait_until_ready().wait_until(is_group_balanced)
        yield WorkerGroup(topics, workers)


@pytest.fixture(scope="module")
def browser():
    if not (executable := next(filter(None, map(shutil.which, CHROMIUM_PROGRAMS)), None)):
        skip_outside_ci("the dashboard's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_dashboard(browser):
    """Opens `url` in a new page. Any script error, blocked content or request to another origin fails the test."""
    errors = []

    def open_dashboard(url, token=None, width=1440):
        origin = f"http://{urlsplit(url).netloc}/"
        page = stack.enter_context(browser.new_context(viewport={"width": width, "height": 1000})).new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: "Content Security" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or errors.append(request.url))
        page.goto(url)
        if token:
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Open").click()
        return page

    with ExitStack() as stack:
        yield open_dashboard
    assert errors == []
