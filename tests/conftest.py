import os
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
TOOL = os.environ.get("EQFIND", str(ROOT / "build" / "eqfind"))

# A background job starts with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def eqfind():
    """Runs the command line, checks its exit status, and returns the finished process."""

    def run_command(*arguments, status=0, **keywords):
        process = subprocess.run([TOOL, *map(str, arguments)], capture_output=True, text=True, check=False, **keywords)
        assert process.returncode == status, process.stderr
        return process

    return run_command
