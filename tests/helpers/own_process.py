"""Runs a test in a process of its own, where it may crash or hang.

To start Python and import cuda.core takes longer than most such tests do. So each is forked from a server
that has made those imports and nothing else. In particular, it has not started CUDA.
"""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile

import hypothesis  # noqa: F401
import pytest

import cuda_mdspan  # noqa: F401

SECONDS = 120


def run(test, environment):
    """The exit status and the output of pytest for one test."""
    settings = {name: value for name, value in environment.items() if name != "PYTEST_CURRENT_TEST"}
    server = _server(frozenset(settings.items()), os.getcwd())
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        print(json.dumps([test, log.name]), file=server.stdin, flush=True)
        return int(server.stdout.readline()), log.read()


@functools.cache
def _server(environment, folder):
    """The loader and the imports read the environment, so each has its own server."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = subprocess.Popen([sys.executable, __file__], env=dict(environment), cwd=folder, **pipes)
    atexit.register(lambda: (server.kill(), server.wait()))
    return server


def _serve():
    for request in sys.stdin:
        if not (child := os.fork()):
            _become_test(*json.loads(request))
        previous = signal.signal(signal.SIGALRM, lambda *_, child=child: os.kill(child, signal.SIGKILL))
        signal.alarm(SECONDS)
        _, status = os.waitpid(child, 0)
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)
        print(os.waitstatus_to_exitcode(status), flush=True)


def _become_test(test, log):
    """It ends as any program does, so a crash or a hang at exit fails the test too."""
    output = os.open(log, os.O_WRONLY)
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    sys.exit(pytest.main(["-q", "-rs", "--tb=short", "-p", "no:cacheprovider", test]))


if __name__ == "__main__":
    _serve()
