"""Runs Tripcast with a sampling profiler. usage: instrumented_worker.py STAGES_FILE floor|model ARGUMENTS...

With `floor`, the worker does the same I/O with no model: it consumes, decodes, reads and writes RocksDB, and produces
rows and lists, but those are copies of the first ones that it computed.
"""

import json
import signal
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from types import CodeType, FrameType, SimpleNamespace

# A sample belongs to the innermost frame whose "<file>:<qualified name>" contains one of a stage's patterns.
_PATTERNS = {
    "consume": ("aiokafka/consumer/", "BatchConsumer"),
    "decode": ("processing/routing.py", "streams/decoding/messages.py"),
    "read rows": ("ProfileTable.get_rows",),
    "merge and embed": ("Engine.update_profiles", "EventBatch."),
    "rank and render": ("Engine.update_feeds",),
    "assemble batches": ("streams/worker/processing/",),
    "produce": ("BatchProducer", "aiokafka/producer/", "produce_request"),
    "write rows": ("ProfileTable.write_changes",),
}
_EVENT_LOOP, _NATIVE_THREADS = "sockets and event loop", "RocksDB's background threads"
STAGES = (*_PATTERNS, _EVENT_LOOP, _NATIVE_THREADS)
_SAMPLE_INTERVAL_S = 0.004
_SAVE_INTERVAL_S = 0.2
_FLOOR_SAMPLE_COUNT = 2000


def build_program(stages_file: Path, is_floor: bool) -> tuple[str, ...]:
    return "-m", __name__, str(stages_file), "floor" if is_floor else "model"


def read_stage_times(stages_file: Path) -> Counter[str]:
    """CPU seconds since the start, by stage."""
    return Counter(json.loads(stages_file.read_text()))


class StageSampler:
    """Charges the CPU time that each Python thread has used since the last sample to the stage that it is in.

    A signal handler runs only after a native call returns, so counting samples would undercount the kernels.
    """

    def __init__(self, stages_file: Path) -> None:
        self._stages_file, self._next_save_s = stages_file, 0.0
        self._cpu_s_by_stage: Counter[str] = Counter()
        self._cpu_s_by_thread: Counter[int] = Counter()

    def start(self) -> None:
        signal.signal(signal.SIGPROF, self._record_sample)
        signal.setitimer(signal.ITIMER_PROF, _SAMPLE_INTERVAL_S)

    def _record_sample(self, _: int, main_frame: FrameType | None) -> None:
        frames = sys._current_frames() | {threading.get_ident(): main_frame}
        for thread in threading.enumerate():
            with suppress(OSError):  # the thread has ended
                # Linux's clock id for a thread. `pthread_getcpuclockid` can crash on a thread that has just ended.
                cpu_s = time.clock_gettime(~(thread.native_id or 0) << 3 | 6)
                stage = _find_stage(frames.get(thread.ident))
                self._cpu_s_by_stage[stage] += cpu_s - self._cpu_s_by_thread[thread.native_id]
                self._cpu_s_by_thread[thread.native_id] = cpu_s
        if time.monotonic() > self._next_save_s:
            self._next_save_s = time.monotonic() + _SAVE_INTERVAL_S
            native_cpu_s = time.process_time() - self._cpu_s_by_stage.total()
            partial_file = self._stages_file.with_suffix(".partial")
            partial_file.write_text(json.dumps({**self._cpu_s_by_stage, _NATIVE_THREADS: native_cpu_s}))
            partial_file.replace(self._stages_file)
        signal.setitimer(signal.ITIMER_PROF, _SAMPLE_INTERVAL_S)


def _find_stage(frame: FrameType | None) -> str:
    while frame:
        if stage := _match_stage(frame.f_code):
            return stage
        frame = frame.f_back
    return _EVENT_LOOP


@cache
def _match_stage(code: CodeType) -> str | None:
    location = f"{code.co_filename}:{code.co_qualname}"
    return next((stage for stage, patterns in _PATTERNS.items() if any(map(location.__contains__, patterns))), None)


def remove_model() -> None:
    """Make the engine repeat its first `_FLOOR_SAMPLE_COUNT` rows and lists, so that the output has the real size."""
    import numpy as np

    from model.engine import Engine, ProfileUpdate
    from model.profiles.profile_rows import CHANGED, ProfileBatch

    compute_profiles, compute_feeds = Engine.update_profiles, Engine.update_feeds
    sample_rows, sample_lists = [], []

    def update_profiles(engine: Engine, batch: object, rows: list, *arguments: object) -> ProfileUpdate:
        if len(sample_lists) < _FLOOR_SAMPLE_COUNT:
            return compute_profiles(engine, batch, rows, *arguments)
        profiles = SimpleNamespace(profile_batch=ProfileBatch.from_rows(rows))
        return ProfileUpdate(profiles, np.full(len(rows), CHANGED, np.int8))

    def update_feeds(engine: Engine, user_ids: list[str], profiles: object, *arguments: object) -> tuple[list, list]:
        if isinstance(profiles, SimpleNamespace):
            return list(islice(cycle(sample_rows), len(user_ids))), list(islice(cycle(sample_lists), len(user_ids)))
        rows, recommendations = compute_feeds(engine, user_ids, profiles, *arguments)
        sample_rows.extend(rows)
        sample_lists.extend(recommendations)
        return rows, recommendations

    Engine.update_profiles, Engine.update_feeds = update_profiles, update_feeds


if __name__ == "__main__":
    from tripcast.cli import main

    stages_path, mode = sys.argv.pop(1), sys.argv.pop(1)
    if mode == "floor":
        remove_model()
    StageSampler(Path(stages_path)).start()
    main()
