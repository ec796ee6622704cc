"""Runs commands against one deadline, with a log for each, and notes how they ended."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Processes:
    def __init__(self, out: Path, seconds: float) -> None:
        self.out, self.notes = out, list[str]()
        self._deadline = time.monotonic() + seconds

    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def run(self, title: str, command: list[str], seconds: float, quiet: bool = False) -> None:
        """If `quiet`, only a failure is noted."""
        log = self.out / f"{title.replace(' ', '-')}.log"
        with log.open("a") as output:
            process = subprocess.Popen(
                command, cwd=ROOT, stdout=output, stderr=output, start_new_session=True
            )
        try:
            outcome = "failed" if process.wait(min(seconds, self.seconds_left())) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "ran out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        print(f"{title} {outcome}, with {self.seconds_left():.0f} s left", flush=True)
        if outcome != "passed" or not quiet:
            last_line = ["", *log.read_text().strip().splitlines()][-1]
            self.notes.append(f"{title} {outcome} ({log.name}): {last_line[:200]}")

    def run_together(self, commands: dict[str, list[str]], seconds: float, quiet: bool) -> None:
        with ThreadPoolExecutor(max(1, len(commands))) as pool:
            list(pool.map(lambda title: self.run(title, commands[title], seconds, quiet), commands))
