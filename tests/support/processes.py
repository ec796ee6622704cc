"""Python in a process of its own."""

import os
import subprocess
import sys


def run_python(*arguments, **variables):
    command = [sys.executable, *arguments]
    run = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout
