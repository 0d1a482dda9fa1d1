"""Running Python in a new process, and marks for what only some systems can run."""

import os
import subprocess
import sys

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, links or rlimits")
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows's file locks")


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=200,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
