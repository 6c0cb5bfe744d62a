"""Processes that each hold one engine, so that no two engines share a thread pool."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from benchmarks.timing import wait_until_idle

T = TypeVar("T")


class Workers:
    """Named processes, started on first use and kept across workloads to save their imports."""

    def __init__(self) -> None:
        self._processes: dict[str, ProcessPoolExecutor] = {}

    def call(self, name: str, function: Callable[..., T], *args: Any) -> T:
        """Run `function` in the named process, and return once that process is idle again."""
        if name not in self._processes:
            self._processes[name] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self._processes[name].submit(_call_and_settle, function, *args).result()
        except BrokenProcessPool:
            del self._processes[name]  # It crashed: the next call starts another.
            raise

    def close(self) -> None:
        for process in self._processes.values():
            process.shutdown()


def _call_and_settle(function: Callable[..., T], *args: Any) -> T:
    try:
        return function(*args)
    finally:
        wait_until_idle()
