"""The runner, `detail/cpu/runner.h`: a library that is built once and runs every module's kernels."""

import ctypes
import functools
import hashlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.limits import Shape
from cuda_mdspan._targets.cpu import build
from cuda_mdspan._targets.cpu.compiler import Compiler, scratch_folder
from cuda_mdspan._targets.cpu.faults import Report
from cuda_mdspan._targets.cpu.library import Library

# Switching stacks does not go with a shadow stack, so the library must not claim that it does.
_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-fcf-protection=none")
_ORDER = "CUDA_MDSPAN_THREAD_ORDER"


class Entry(NamedTuple):
    """The addresses of the functions that the runner calls for one kernel."""

    invoke: int
    kernel: int
    find_dynamic_shared: int | None


class _Launch(ctypes.Structure):
    """`launch` in detail/cpu/scheduler.h."""

    _fields_ = (
        ("arguments", ctypes.c_void_p),
        ("invoke", ctypes.c_void_p),
        ("kernel", ctypes.c_void_p),
        ("find_dynamic_shared", ctypes.c_void_p),
        ("dynamic_shared_bytes", ctypes.c_size_t),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("next_block", ctypes.c_ulonglong),
        ("reversed", ctypes.c_bool),
        ("sanitizer", ctypes.c_void_p),
    )


class OwnLibrary:
    """A library of ours that kernels are linked against. It is made from a `header` of detail/cpu."""

    def __init__(
        self, compiler: Compiler, name: str, header: str, export: str, needs: Sequence[bytes] = ()
    ) -> None:
        label, text = f"the {name}", f"#include <cuda_mdspan/detail/cpu/{header}>\n"
        try:
            with scratch_folder() as folder:
                flags = [*_FLAGS, "-x", "c++", "-c"]
                code = build.compile_our_code(compiler, label, flags, text, folder / ".library.o").code
            # Under this name the loader finds the library already loaded.
            soname = f"libcuda_mdspan_{name}_{hashlib.sha256(b''.join([code, *needs])).hexdigest()[:16]}.so"
            self.code = build.link(compiler, label, [code, *needs], [f"-Wl,-soname,{soname}"])
        except Rejected as error:
            raise CompileError(f"{compiler.command[0]} cannot build the CPU target:\n{error}") from None
        self._library = Library(self.code, export)
        # Should it now be loaded twice, this is the copy that kernels will find.
        self.exports = ctypes.CDLL(soname)


class Runner(OwnLibrary):
    def __init__(self, compiler: Compiler) -> None:
        super().__init__(compiler, "runner", "runner.h", "cuda_mdspan_run")
        self._new_workspace = self.exports.cuda_mdspan_new_workspace
        self._new_workspace.restype = ctypes.c_void_p
        self._run = self.exports.cuda_mdspan_run
        self._run.argtypes = (ctypes.c_void_p, ctypes.POINTER(_Launch), ctypes.POINTER(Report))
        self._run.restype = ctypes.c_bool
        self._idle_workspaces: list[int] = []

    def run(self, entry: Entry, arguments: int, shape: Shape, sanitizer: int = 0) -> Report | None:
        """Runs a launch without the GIL, and returns the report of its failure, if any."""
        launch, report = _launch_of(entry, arguments, shape, sanitizer), Report()
        try:
            workspace = self._idle_workspaces.pop()
        except IndexError:
            workspace = self._new_workspace()
        try:
            while self._run(workspace, launch, report):
                pass  # Here Python runs its signal handlers, and so raises KeyboardInterrupt.
        finally:
            if workspace:
                self._idle_workspaces.append(workspace)
        return report if report.kind else None

    def native_launch(self, entry: Entry, shape: Shape) -> tuple[int, int, bytes, int]:
        """Return what a thread needs to run a launch with no Python: `host_launch` in _launch/xla/host.h."""
        run, new_workspace = (
            ctypes.cast(function, ctypes.c_void_p).value or 0 for function in (self._run, self._new_workspace)
        )
        return run, new_workspace, bytes(_launch_of(entry, 0, shape)), ctypes.sizeof(Report)


runner_for = functools.cache(Runner)


def _launch_of(entry: Entry, arguments: int, shape: Shape, sanitizer: int = 0) -> _Launch:
    order = os.environ.get(_ORDER) or "forward"
    if order not in ("forward", "reverse"):
        raise ArgumentError(f"{_ORDER} must be 'forward' or 'reverse', not {order!r}.")
    return _Launch(arguments, *entry, shape.shared, shape.grid, shape.block, 0, order == "reverse", sanitizer)
