"""The sanitizer's library, `detail/cpu/sanitizer/library.h`, which is built once."""

import ctypes
import functools

from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._targets.cpu.compiler import Compiler
from cuda_mdspan._targets.cpu.runner import OwnLibrary, runner_for
from cuda_mdspan._targets.cpu.sanitizer.areas import NativeArea
from cuda_mdspan._targets.cpu.sanitizer.findings import Finding

# malloc, free, the forms of new and delete, and throw.
_WRAPPED = "malloc free _Znwm _Znam _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm __cxa_allocate_exception"
#: For a library of sanitized kernels.
LINK_FLAGS = [f"-Wl,--wrap={name}" for name in _WRAPPED.split()]


class SanitizerLibrary(OwnLibrary):
    def __init__(self, compiler: Compiler) -> None:
        if compiler.is_clang:  # It would inline nothing, so most accesses would have no line of the user's.
            raise CompileError(
                f"The sanitizer needs g++ 11 or newer, and {compiler.command[0]} is clang. "
                "Set CXX to g++, or pass sanitize=False."
            )
        inputs = [runner_for(compiler).code]
        super().__init__(compiler, "sanitizer", "sanitizer/library.h", "cuda_mdspan_new_sanitizer", inputs)
        self.start = self.exports.cuda_mdspan_new_sanitizer
        self.start.argtypes = (ctypes.POINTER(NativeArea), ctypes.c_size_t, ctypes.c_size_t, ctypes.c_uint)
        self.start.restype = ctypes.c_void_p
        self.end = self.exports.cuda_mdspan_end_sanitizer
        self.end.argtypes = (ctypes.c_void_p, ctypes.c_bool, ctypes.POINTER(Finding))


library_for = functools.cache(SanitizerLibrary)
