"""Timing of commands, and recording of results, for the benchmarks."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from poirec_tf.errors import PoirecError
from poirec_tf.utils.concurrency import CPU_COUNT

_MEMORY_SAMPLING_SECONDS = 0.2
# Read before `execute_command` limits this process's threads, so that each timed process has its own defaults.
_INITIAL_ENVIRONMENT = dict(os.environ)


class CommandCost(NamedTuple):
    """The resources that a command and its child processes used, and its standard output."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: int
    stdout: str


@dataclass(frozen=True)
class Checkout:
    """A source tree of poirec-tf to time, which runs in the current Python environment."""

    label: str
    root: Path

    @property
    def environment(self) -> dict[str, str]:
        """Environment variables that make Python import this tree."""
        return _INITIAL_ENVIRONMENT | {"PYTHONPATH": str(self.root.resolve())}

    def time_command(self, *arguments: object, cwd: Path) -> CommandCost:
        """Run `poirec` with `arguments`."""
        return time_process(build_poirec_command(*arguments), cwd, self.environment)


def build_poirec_command(*arguments: object) -> list[str]:
    """Return the command line of `poirec` with `arguments`."""
    return [sys.executable, "-m", "poirec_tf", *map(str, arguments)]


def time_process(command: list[str], cwd: Path, environment: dict[str, str] = _INITIAL_ENVIRONMENT) -> CommandCost:
    """Run `command` to its end.

    Raises:
      PoirecError: if its exit status is not 0.
    """
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=cwd, env=environment)
        with ThreadPoolExecutor(1) as executor:
            tree_megabytes = executor.submit(_track_peak_megabytes, psutil.Process(process.pid))
            _, process.returncode, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            raise PoirecError(f"{' '.join(command)} failed: {stderr.read()[-2000:]}")
        process_megabytes = usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
        peak_megabytes = max(process_megabytes, tree_megabytes.result())
        return CommandCost(wall_seconds, usage.ru_utime + usage.ru_stime, peak_megabytes, stdout.read())


def _track_peak_megabytes(process: psutil.Process) -> int:
    """Sample the total memory of a process and its children until it ends."""
    peak_bytes = 0
    while process.is_running():
        with suppress(psutil.Error):
            members = (process, *process.children(recursive=True))
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
        time.sleep(_MEMORY_SAMPLING_SECONDS)
    return peak_bytes // 2**20


class Results:
    """Prints each measurement as a line of JSON, and appends it to a file."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self.add("machine", cores=CPU_COUNT, platform=platform.platform(), python=platform.python_version())

    def add(self, name: str, **values: Any) -> None:
        """Record the measurement `name`."""
        line = json.dumps({"what": name, **values})
        print(line, flush=True)
        with self._path.open("a") as file:
            print(line, file=file)
