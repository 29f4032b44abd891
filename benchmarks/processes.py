"""Time whole processes. Peak memory comes from wait4, so this needs Linux or macOS."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def measure_process(*command: object) -> Measurement:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        # A child's peak starts from its parent's size, so a bare interpreter starts the child and reports its peak.
        process = subprocess.run([sys.executable, "-S", __file__, *map(str, command)], stdout=output, stderr=errors)
        output.seek(0), errors.seek(0)
        if process.returncode:
            raise SystemExit(f"{command} failed: {errors.read()[-2000:]}")
        *lines, last = output.read().splitlines()
    seconds, peak = json.loads(last)
    return Measurement(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), "\n".join(lines))


def measure_matcher(directory: Path, *arguments: object) -> tuple[Measurement, dict[str, float]]:
    """One `matcher` command, and its seconds by stage."""
    summary = directory / "summary.json"
    run = measure_process(sys.executable, "-m", "matcher", *arguments, "--summary", summary)
    return run, json.loads(summary.read_text("utf-8"))["seconds"]


def format_stage_seconds(seconds: dict[str, float]) -> str:
    return ", ".join(f"{stage} {duration:.2f}" for stage, duration in seconds.items() if stage != "total")


if __name__ == "__main__":
    start_time = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
    print(f"\n{json.dumps([time.perf_counter() - start_time, usage.ru_maxrss])}")
    sys.exit(os.waitstatus_to_exitcode(status))
