"""Processes that need the same entry compile it once, and a lock never does worse than cost time."""

import contextlib
import errno
import fcntl
import subprocess
import sys
import threading
import types

import pytest

import cuda_mdspan as cm
from cuda_mdspan._compile import cache

pytestmark = pytest.mark.usefixtures("folder")

HOLD = """
from cuda_mdspan._compile import cache
def compile():
    print("compiling", flush=True)
    return cache.Compiled(input().encode(), {}, "", {})
cache.cached("held", b"key", compile)
"""
COMPILE = """
import logging, sys, numpy, cuda_mdspan as cm
logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(message)s")
print("ready", flush=True), input()
module = cm.Module("template <class T> __global__ void k(T* x) { *x = 1; }", {"arch": "sm_90"})
x = numpy.zeros(1)
x.flags.writeable = False  # The first guess, a const T, does not compile.
try:
    module.get_kernel("k").pack(x)
except cm.ArgumentError as error:
    print(error)
"""


@contextlib.contextmanager
def start(script):
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def fetch():
    return cache.cached("ours", b"key", lambda: cache.Compiled(b"ours", {}, "", {})).code


def count_compiles(processes):
    with contextlib.ExitStack() as stack:
        started = [stack.enter_context(start(COMPILE)) for _ in range(processes)]
        for each in started:
            print(file=each.stdin, flush=True)
        outputs = [each.communicate(timeout=120)[0] for each in started]
    assert all("read-only" in each for each in outputs)
    return "".join(outputs).count("compiled ")


def test_processes_on_a_cold_cache_compile_no_more_than_one_does(folder):
    alone = count_compiles(1)
    cache.clear()
    assert count_compiles(3) == alone > 3
    assert not list(folder.rglob("*.lock"))


@pytest.mark.parametrize(("end", "expected"), [("finishes", b"theirs"), ("dies", b"ours")])
def test_a_process_waits_until_the_holder(end, expected, monkeypatch):
    monkeypatch.setattr(cache, "LONGEST_WAIT", float("inf"))
    with start(HOLD) as holder:
        finish = holder.kill if end == "dies" else lambda: print("theirs", file=holder.stdin, flush=True)
        threading.Timer(0.3, finish).start()
        assert fetch() == expected


def test_a_holder_that_is_stuck_is_given_up_on(monkeypatch):
    monkeypatch.setattr(cache, "LONGEST_WAIT", 0.1)
    with start(HOLD):
        assert fetch() == b"ours"


def test_a_file_system_without_locks_still_caches(monkeypatch, caplog, recwarn):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    # The cache handles only errors that come from the standard library.
    monkeypatch.setattr(
        fcntl, "lockf", types.FunctionType(refuse.__code__, {"__name__": "fcntl", "errno": errno})
    )
    caplog.set_level("INFO", "cuda_mdspan")
    for _ in range(2):
        cm.Module("__global__ void k() {}")
    assert [each.split()[0] for each in caplog.messages] == ["compiled", "cache"]
    assert not recwarn
