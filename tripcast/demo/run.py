"""Sets up and tears down the demo: a synthetic data set, a model, a broker and the real worker."""

import os
import re
import signal
import sys
import tempfile
import time
import uuid
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import numpy as np
from kafka.errors import KafkaError
from pydantic import SecretStr
from rich.console import Console

from offline.data.data_directory import DataDirectory
from offline.synthetic.events import EventGenerator, generate_dataset
from streams.kafka.clients import Cluster
from streams.kafka.sender import Message, build_message, open_sender
from streams.kafka.topics import create_topics
from streams.local_broker.embedded import PARTITION_COUNT, run_embedded_broker
from streams.settings import ALL_STREAMS, HttpSettings, KafkaSettings, TopicSettings
from streams.tools.tail import follow_topics
from streams.web.listener import bind_listener
from tripcast.demo.campaigns import CAMPAIGNS, PLACEMENTS
from tripcast.demo.client import DeadlineReachedError, DemoClient
from tripcast.demo.model_cache import ModelCache
from tripcast.demo.process import ChildProcess, run_child_process
from tripcast.demo.scenario import Scenario
from tripcast.demo.users import DemoUsers
from tripcast.settings import VARIABLE_PREFIX, Settings, get_variable_name
from tripcast.terminal import make_progress_printer

USER_COUNT = 600
# The defaults would train four models rather than two, for accuracy that the demo does not need.
TRAINING_SETTINGS = {"training.validation_periods": 1, "training.epochs": 3}
WEEK_S = 7 * 86_400
PROGRESS_INTERVAL_S, POLL_INTERVAL_S = 3.0, 0.1
LISTS_PER_ROUND = 9
# So that the dashboard's dead-letter panel has something to show.
INVALID_MESSAGES: list[Message] = [
    ("location", b"lost", b'{"user_id": "lost", "ts": "2025-06-01", "lat": 123, "lon": 2}'),
    ("behaviour", b"cut", b'{"user_id": "cut", "item_id": "p1", "t'),
]


def run_demo(
    settings: Settings, broker: str | None, duration_s: float | None, pause_s: float, open_browser: bool
) -> None:
    """Uses only the settings `http.port`, `http.token` and, for a real broker, `kafka` and `topics.replication`."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    demo = _Demo(settings, broker)
    if duration_s is not None:
        pause_s = min(pause_s, duration_s / (2 * LISTS_PER_ROUND))
    with suppress(KeyboardInterrupt, DeadlineReachedError), ExitStack() as stack:
        scenario, client = demo.set_up(stack, pause_s, open_browser)
        client.deadline = time.monotonic() + (float("inf") if duration_s is None else duration_s)
        scenario.run_rounds()
    event_count, list_count = (demo.client.sent_count, demo.client.received_count) if demo.client else (0, 0)
    print(f"\n{event_count} events in, {list_count} lists out")


class _Demo:
    def __init__(self, settings: Settings, broker: str | None) -> None:
        self.client: DemoClient | None = None
        self._settings, self._broker = settings, broker
        self._progress = make_progress_printer()
        # The unique prefix is also the consumer group id, so the demo cannot affect real topics or workers.
        prefix = f"tripcast-demo-{uuid.uuid4().hex[:8]}"
        self._topics = TopicSettings(prefix=prefix, partitions=PARTITION_COUNT, replication=settings.topics.replication)

    def set_up(self, stack: ExitStack, pause_s: float, open_browser: bool) -> tuple[Scenario, DemoClient]:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tripcast-demo-")))
        cluster = stack.enter_context(self._open_cluster())
        with closing(bind_listener(HttpSettings(port=self._settings.http.port)).socket) as free_socket:
            port = free_socket.getsockname()[1]
        environment = self._build_environment(cluster, port)
        # A history that always ends at the same time of the week gives the same model on every run.
        end_s = int(time.time()) // WEEK_S * WEEK_S
        model_cache = ModelCache(USER_COUNT, end_s, TRAINING_SETTINGS)
        has_model = model_cache.restore_models(directory / "models")
        if not has_model:
            stack.enter_context(run_child_process(["tripcast.demo.precompile"], directory, environment))

        population = generate_dataset(directory / "data", USER_COUNT, end_s=end_s)
        trip_count, hotel_count = len(population.trips), len(population.hotels)
        self._progress(f"generated {USER_COUNT:,} users, {trip_count} trips and {hotel_count} hotels")
        rng = np.random.default_rng(0)
        demo_users, generator = DemoUsers(population, rng), EventGenerator(population, rng)
        (directory / "showcase.json").write_bytes(msgspec.json.encode(demo_users.build_showcase()))

        # The worker starts in parallel with training, and loads the model once it is published, like any new model.
        worker = stack.enter_context(run_child_process(["tripcast", "worker"], directory, environment))
        if has_model:
            trainer = None
            self._progress(f"starting the worker, with the model cached in {model_cache.directory.parent}")
        else:
            trainer = stack.enter_context(run_child_process(["tripcast", "retrain"], directory, environment))
            self._progress("training, and starting the worker (the ranking code is compiled if it is not cached)")
        sender = stack.enter_context(open_sender(cluster, self._topics))
        output_topics = [self._topics.get_name(stream) for stream in ("recommendations", "responses")]
        output_batches = stack.enter_context(closing(follow_topics(cluster, output_topics, from_start=True)))
        background_events = demo_users.generate_background_events(generator)
        self.client = client = DemoClient(sender, output_batches, background_events, worker.is_running)
        initial_events = demo_users.read_initial_events(DataDirectory(directory / "data"))
        client.send_messages([*map(build_message, [*CAMPAIGNS, *initial_events]), *INVALID_MESSAGES])
        if trainer:
            self._wait_for_training(trainer, worker)
            model_cache.store_models(directory / "models")
        while worker.is_running() and not _is_ready(port):
            time.sleep(POLL_INTERVAL_S)
        self._progress("the worker is ready")

        url = f"http://127.0.0.1:{port}/"
        print(f"\nDashboard: {url}  (Ctrl-C stops the demo)\n", flush=True)
        if open_browser and _has_desktop():
            webbrowser.open(url)
        return Scenario(population, generator, client, Console(highlight=False, soft_wrap=True), pause_s), client

    @contextmanager
    def _open_cluster(self) -> Iterator[Cluster]:
        if self._broker is None:
            with run_embedded_broker(self._topics) as address:
                self._progress(f"started the embedded broker on {address}")
                yield Cluster(address)
            return
        cluster = Cluster(self._broker, self._settings.kafka)
        create_topics(cluster, self._topics)
        try:
            self._progress(f"created the topics {self._topics.prefix}.* on {self._broker}; they are deleted on exit")
            yield cluster
        finally:
            with cluster.open_admin() as admin:
                admin.delete_topics([self._topics.get_name(stream) for stream in ALL_STREAMS])
                with suppress(KafkaError):  # A group with no offsets left expires by itself.
                    admin.delete_groups([self._topics.prefix])

    def _build_environment(self, cluster: Cluster, port: int) -> dict[str, str]:
        """The child processes' environment. It carries the secrets, to keep them out of files and command lines."""
        overrides = {
            "broker": cluster.broker,
            "topics.prefix": self._topics.prefix,
            "topics.partitions": PARTITION_COUNT,
            "placements": msgspec.json.encode(PLACEMENTS).decode(),
            **TRAINING_SETTINGS,
        }
        overrides |= {"http.port": port, "http.showcase": "showcase.json"} | _flatten_kafka_settings(cluster.settings)
        if token := self._settings.http.token:
            overrides["http.token"] = token.get_secret_value()
        inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith(VARIABLE_PREFIX)}
        # The data set is too small to benefit from threads, and on a busy machine their spinning is much slower.
        inherited["OMP_NUM_THREADS"] = "1"
        return inherited | {get_variable_name(name): str(value) for name, value in overrides.items()}

    def _wait_for_training(self, trainer: ChildProcess, worker: ChildProcess) -> None:
        last_step, last_printed_at = None, time.monotonic()
        while trainer.is_running():
            worker.is_running()  # raises if the worker has failed
            step = find_last_step(trainer.read_output())
            if step != last_step and time.monotonic() > last_printed_at + PROGRESS_INTERVAL_S:
                last_step, last_printed_at = step, time.monotonic()
                self._progress(f"  {last_step}")
            time.sleep(POLL_INTERVAL_S)


def find_last_step(retrain_output: str) -> str | None:
    """The last complete progress line of `retrain_output`, except the final one with each stage's seconds."""
    steps = re.findall(r"^\[ *[\d.]+s\] (?!seconds in tasks: )(.*)\n", retrain_output, re.MULTILINE)
    return steps[-1] if steps else None


def _flatten_kafka_settings(kafka: KafkaSettings) -> dict[str, object]:
    def unwrap_value(value: object) -> object:
        if isinstance(value, SecretStr):
            return value.get_secret_value()
        return value.resolve() if isinstance(value, Path) else value

    return {f"kafka.{name}": unwrap_value(value) for name, value in kafka if value is not None}


def _is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/ready")
        return connection.getresponse().status == 200
    return False


def _has_desktop() -> bool:
    """Without a desktop, `webbrowser` would start a text browser in the demo's terminal."""
    has_display = sys.platform == "darwin" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return "BROWSER" in os.environ or (has_display and sys.stdout.isatty())
