"""Map a function over chunks of rows on a thread pool, with stage timings and a progress bar."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from matcher.runtime.mapped_files import release_mapped_pages
from matcher.settings import Settings

Result = TypeVar("Result")
CHUNK_SIZE = 32_768  # rows; enough to repay the Python overhead of a task, and few enough to balance the threads
_MAX_SERIAL_ROW_COUNT = CHUNK_SIZE // 4
_MAX_CHUNK_DIVISOR = 8  # a thread is not started for less than this fraction of a chunk
_MIN_PROGRESS_ITEM_COUNT = 4  # a bar with fewer steps only flickers
_RELEASE_MEMORY_AFTER_SECONDS = 0.25  # a shorter stage allocates too little to repay the system calls
_CGROUP_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1

# Called on the thread that started the run, with a stage's name and the finished fraction of its current step.
progress_listener: ContextVar[Callable[[str, float], object]] = ContextVar("progress_listener", default=lambda *_: None)


def count_usable_cores() -> int:
    """Return the core count allowed by the affinity mask and the container's CPU quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for file_names in _CGROUP_QUOTA_FILES:
        try:
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", name).read_text() for name in file_names).split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return max(1, min(core_count, -(-quota // period)))
    return core_count


def _is_interactive() -> bool:
    # Other libraries import ipykernel in batch runs too, so check that its application is running.
    ipykernel = sys.modules.get("ipykernel.kernelapp")
    is_notebook = ipykernel is not None and ipykernel.IPKernelApp.initialized()
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


@dataclass
class Workers:
    """The thread count and stage timings of one run. A pool exists only during a call, so instances can be pickled."""

    thread_count: int = 1
    show_progress: bool = False
    stage_seconds: dict[str, float] = field(default_factory=dict)
    _stage_name: str = ""

    @contextmanager
    def measure_stage(self, name: str) -> Iterator[None]:
        """Add the duration of the block to `stage_seconds[name]`, and label progress bars with `name`."""
        self._stage_name = name
        progress_listener.get()(name, 0.0)
        start_time = time.perf_counter()
        yield
        release_mapped_pages()
        if time.perf_counter() - start_time > _RELEASE_MEMORY_AFTER_SECONDS:
            # Allocators retain memory that the threads freed, which would add to the next stage's peak.
            pa.default_memory_pool().release_unused()
            pa.system_memory_pool().release_unused()
        self.stage_seconds[name] = self.stage_seconds.get(name, 0.0) + time.perf_counter() - start_time

    def limit_for_rows(self, row_count: int) -> "Workers":
        """Return single-threaded workers if `row_count` is too small to repay starting threads."""
        return self if row_count > _MAX_SERIAL_ROW_COUNT else replace(self, thread_count=1, show_progress=False)

    def map_chunks(
        self, function: Callable[[int, int], Result], row_count: int, chunk_size: int = CHUNK_SIZE
    ) -> list[Result]:
        """Return `function(start, stop)` for each chunk of at most `chunk_size` rows, in order.

        The threads get equal shares, so the boundaries depend on their count. Zero rows make one empty chunk.
        """
        share_count = max(min(self.thread_count, row_count * _MAX_CHUNK_DIVISOR // chunk_size), 1)
        chunk_count = max(math.ceil(row_count / (chunk_size * share_count)), 1) * share_count
        bounds = [row_count * index // chunk_count for index in range(chunk_count + 1)]
        return self.map_items(lambda bound_pair: function(*bound_pair), itertools.pairwise(bounds))

    def run_concurrently(self, *functions: Callable[[], Any]) -> list[Any]:
        return self.map_items(lambda function: function(), functions)

    def map_items(self, function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
        items = list(items)
        if self.thread_count == 1 or len(items) == 1:
            results = []
            for result in self._report_progress(map(function, items), len(items)):
                results.append(result)
                release_mapped_pages()
            return results
        pool = ThreadPoolExecutor(self.thread_count)
        try:
            return list(self._report_progress(pool.map(function, items), len(items)))
        finally:
            pool.shutdown(cancel_futures=True)

    def _report_progress(self, results: Iterable[Result], item_count: int) -> Iterator[Result]:
        is_shown = self.show_progress and item_count >= _MIN_PROGRESS_ITEM_COUNT
        with open_progress_bar(self._stage_name, item_count, is_shown) as add_progress:
            for result in results:
                add_progress(1)
                yield result


@contextmanager
def open_progress_bar(label: str, total: int, is_shown: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds finished items, for `progress_listener` and for a bar on a terminal or a notebook."""
    bar = None
    if is_shown and _is_interactive():
        from tqdm.auto import tqdm

        bar = tqdm(
            desc=label, total=total, leave=False, bar_format="{desc:10}{percentage:3.0f}% {bar} {remaining} left"
        )
    finished_count = 0

    def add_progress(item_count: int) -> None:
        nonlocal finished_count
        finished_count += item_count
        progress_listener.get()(label, finished_count / total)
        if bar is not None:
            bar.update(item_count)

    try:
        yield add_progress
    finally:
        if bar is not None:
            bar.close()


def create_workers(settings: Settings) -> Workers:
    return Workers(settings.threads or count_usable_cores(), settings.progress)
