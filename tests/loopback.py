"""Runs a command in a network of its own, which has loopback and nothing else.

TensorFlow's gRPC servers listen on every interface, so tests start them only in there.
"""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
_ISOLATE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@functools.cache
def _is_available():
    if not (shutil.which("unshare") and shutil.which("ip")):
        return False
    return subprocess.run([*_ISOLATE, "true"], capture_output=True, timeout=30).returncode == 0


def run(command, timeout):
    """The output of `command`, which must succeed within `timeout` seconds. Ends all it started."""
    if not _is_available():
        pytest.skip("needs `unshare -rn` and `ip`, to keep servers off the real network")
    process = subprocess.Popen(
        [*_ISOLATE, *map(str, command)],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    output, _ = process.communicate(timeout=30)
    assert process.returncode == 0, f"exit status {process.returncode}:\n{output[-8000:]}"
    return output
