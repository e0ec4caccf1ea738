"""Compiles and the life of the process: exit, fork, signals, re-entry and its allocator."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest

import cuda_mdspan as cm

TEMPLATE = "#include <cuda/std/cstdint>\ntemplate <int N> __global__ void k(int* out) { *out = N; }"


@pytest.fixture(params=["cuda", "cpu"])
def compiler(request, monkeypatch, unchecked):
    """A target for tests that only compile, and that must really compile."""
    monkeypatch.setenv("CUDA_MDSPAN_CACHE", "0")
    return request.param


def signature(made, number):
    return str(made.get_kernel(f"k<{number}>").signature)


@contextlib.contextmanager
def alarm(handler, first, then=0):
    previous = signal.signal(signal.SIGALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_REAL, first, then)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def test_a_program_may_end_while_a_daemon_thread_compiles():
    script = """
import itertools, threading, time, cuda_mdspan as cm
def compile():
    for number in itertools.count():
        cm.Module(f"#include <cuda_mdspan/mdspan.cuh>\\n__global__ void k(int* x) {{ *x = {number}; }}")
threading.Thread(target=compile, daemon=True).start()
time.sleep(1)
"""
    settings = os.environ | {"CUDA_MDSPAN_CACHE": "0"}
    assert subprocess.run([sys.executable, "-c", script], env=settings, timeout=120).returncode == 0


@pytest.mark.own_process
def test_a_child_that_is_forked_during_a_compile_can_use_the_same_module(compiler):
    made = cm.Module(TEMPLATE, {"arch": "sm_90"}, target=compiler)
    is_busy, is_done = threading.Event(), threading.Event()

    def compile():
        for number in itertools.takewhile(lambda _: not is_done.is_set(), itertools.count()):
            is_busy.set()
            signature(made, number)

    threading.Thread(target=compile, daemon=True).start()
    is_busy.wait()
    child = multiprocessing.get_context("fork").Process(target=signature, args=(made, -1), daemon=True)
    child.start()
    is_done.set()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError, RuntimeError])
def test_a_handlers_exception_ends_a_compile_and_leaves_the_module_usable(compiler, kind):
    made = cm.Module(TEMPLATE, target=compiler)

    def interrupt():
        raise kind("from the handler")

    with pytest.raises(kind, match=r"^from the handler$"), alarm(interrupt, 0.02):
        [signature(made, number) for number in range(20)]
    assert signature(made, 0) == "int*"


@pytest.mark.own_process
def test_a_handler_may_compile_inside_a_compile(compiler):
    made, found = cm.Module(TEMPLATE, target=compiler), []
    with alarm(lambda: found.append(signature(made, 0)), 0.02):
        while not found:
            signature(cm.Module(TEMPLATE, target=compiler), 0)
    assert found == [signature(made, 0)] == ["int*"]


def test_a_host_compiler_that_is_killed_has_not_rejected_the_code(tmp_path, monkeypatch):
    wrapper, trigger = tmp_path / "cxx", tmp_path / "trigger"
    wrapper.write_text(f'#!/bin/sh\nrm "{trigger}" 2>/dev/null && kill -TERM $$\nexec c++ "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.setenv("CXX", str(wrapper))
    made = cm.Module("template <class T> __global__ void k(T) {}", target="cpu")
    trigger.touch()
    with pytest.raises(cm.CompileError, match="stopped by a signal"):
        made.get_kernel("k")
    assert str(made.get_kernel("k").specialize(1).signature) == "int"


# Like jemalloc's and tcmalloc's, its blocks are not glibc's, whose `free` aborts on them.
ALLOCATOR = """
#include <stddef.h>
#include <string.h>
extern "C" {
void* __libc_memalign(size_t, size_t);
void* calloc(size_t count, size_t size) {
  size_t* block = (size_t*)__libc_memalign(16, count * size + 16);
  memset(block, 0, count * size + 16);
  block[0] = count * size;
  return block + 2;
}
void* malloc(size_t size) { return calloc(1, size); }
void* realloc(void* old, size_t size) {
  const size_t kept = old ? ((size_t*)old)[-2] : 0;
  return memcpy(malloc(size), old, kept < size ? kept : size);
}
void free(void*) {}
}
"""


def test_a_kernel_is_found_under_a_preloaded_allocator(tmp_path):
    library = tmp_path / "allocator.so"
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-fno-builtin", "-xc++", "-", "-o", library]
    subprocess.run(command, input=ALLOCATOR, text=True, check=True)
    script = """
import cuda_mdspan as cm
print(cm.Module("__global__ void k(int* out) {}").get_kernel("k").signature)
"""
    settings = os.environ | {"LD_PRELOAD": str(library), "CUDA_MDSPAN_CACHE": "0"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=settings, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == "int*\n"
