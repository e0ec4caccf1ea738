"""The CPU's side of the `Target` interface."""

import ctypes
import functools
import os
import re
from collections.abc import Sequence

from cuda_mdspan import _limits
from cuda_mdspan._compile import reflection
from cuda_mdspan._compile.cache import Compiled, save_source
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.source import Options, Source
from cuda_mdspan._cpu import build, diagnostics, faults, flags
from cuda_mdspan._cpu.compiler import host_compiler
from cuda_mdspan._cpu.library import Library
from cuda_mdspan._cpu.objects import ObjectFile
from cuda_mdspan._cpu.runner import runner_for
from cuda_mdspan._errors import CompileError, LaunchError
from cuda_mdspan._native.function import Function
from cuda_mdspan._signature import Signature

_PRELUDE = "cuda_mdspan/detail/cpu/prelude.cuh"
_BOUNDS_HEADER = "cuda_mdspan/detail/cpu/bounds.cuh"
_DYNAMIC_SHARED = "cuda_mdspan_dynamic_shared"

_MAX_STATIC_SHARED = 48 << 10
_MAX_PARAMETER_BYTES = 32764
# The shared memory that a block can opt into, in KiB, by compute capability.
_MAX_SHARED = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
_MAX_SHARED_ELSEWHERE = 99

_read = functools.lru_cache(maxsize=4)(ObjectFile)


class CpuTarget:
    runs_on_host = True

    def __init__(self, source: Source, options: Options, check_bounds: bool | None) -> None:
        self._source, self._options = source, options
        self._check_bounds = check_bounds is None or bool(check_bounds)
        self._compiler = host_compiler()
        self.runner = runner_for(self._compiler)
        arch = re.search(r"\d+", str(options.get("arch", "sm_90")))
        self.max_shared = _MAX_SHARED.get(int(arch[0]) if arch else 90, _MAX_SHARED_ELSEWHERE) << 10
        # The compiler quotes a line, and a debugger shows it, only from a file.
        name = os.path.basename(source.name) or Source.name
        self._path = source.name if source.is_file else save_source(source.text, name)
        self._invokers: dict[bytes, Library] = {}

    def compile(
        self, kernels: Sequence[str] = (), questions: str = "", headers: Sequence[str] = ()
    ) -> Compiled:
        names = list(dict.fromkeys(kernels))

        def finish(code: bytes, log: str) -> Compiled:
            symbols = {name: _read(code).pointee(f"cuda_mdspan_kernel_{at}") for at, name in enumerate(names)}
            return Compiled(code, symbols, diagnostics.tidy(self._with_own_name(log)))

        try:
            return self._unit(names, questions, headers).compile(self._source.name, finish)
        except Rejected as error:
            raise diagnostics.rejection(self._source.name, self._with_own_name(str(error))) from None

    def _unit(self, names: list[str], questions: str, headers: Sequence[str]) -> build.Unit:
        code = _include(headers) + Source(self._source.text, self._path, True).for_compiler(self._options)
        code += f'#line 1 "{reflection.PROBE_FILE}"\n{questions}'
        for at, name in enumerate(names):
            code += f"auto* cuda_mdspan_kernel_{at} = &{name};\n"
            if questions:
                code += f"auto* cuda_mdspan_invoker_{at} = ::__cpu::invoker_for(&{name});\n"
        preprocessor = flags.preprocessor_flags(self._options)
        return build.Unit(
            self._compiler,
            [*flags.base_flags(self._compiler, self._options, self._check_bounds), *preprocessor],
            code,
            prefix=_include([_PRELUDE, reflection.HEADER, *[_BOUNDS_HEADER] * self._check_bounds]),
            may_precompile=not preprocessor,
            user_folders=[self._source.folder, *self._options["include_path"]],
            late_flags=[f"-iquote{self._source.folder or '.'}", *flags.pre_include_flags(self._options)],
        )

    def _with_own_name(self, text: str) -> str:
        return text.replace(self._path, self._source.name)

    def kernel_symbols(self, compiled: Compiled) -> list[str]:
        return _read(compiled.code).kernels()

    def variable_symbols(self, compiled: Compiled) -> dict[str, bool]:
        return _read(compiled.code).variables()

    def load(self, compiled: Compiled, kernels: Sequence[str], headers: Sequence[str]) -> "CpuImage":
        return CpuImage(self, compiled.code, self._link(compiled.code))

    def _link(self, code: bytes) -> Library:
        aliases = [f'-Wl,--defsym="{name}"={_DYNAMIC_SHARED}' for name in _read(code).dynamic_shared_arrays()]
        try:
            linked = build.link(self._compiler, self._source.name, [code, self.runner.code], aliases)
        except Rejected as error:
            log = self._with_own_name(str(error))
            raise CompileError(f"{self._source.name} did not link:\n{log}") from None
        library = self._invokers[code] = Library(linked, keep_file=bool(self._options.get("debug")))
        return library

    def find_invoker(self, probe: Compiled, name: str) -> int:
        """The function that calls a kernel of this one's type. Only the probe knew that type."""
        library = self._invokers.get(probe.code) or self._link(probe.code)
        pointer = library.address(f"cuda_mdspan_invoker_{list(probe.symbols).index(name)}")
        return ctypes.c_size_t.from_address(pointer).value

    def users_line(self, lines: Sequence[tuple[str, int]]) -> str:
        """The first of these places that is not in a header of the system's, CUDA's or ours."""
        roots = tuple(os.path.join(folder, "") for folder in build.system_roots(self._compiler))
        for path, line in lines:
            if not path.startswith(roots) and not path.endswith(reflection.PROBE_FILE):
                return f"{self._with_own_name(path)}:{line}"
        return ""


class CpuImage:
    def __init__(self, target: CpuTarget, code: bytes, library: Library) -> None:
        self._target, self._code, self._library = target, code, library

    def function(self, name: str, symbol: str, signature: Signature, probe: Compiled) -> "CpuFunction":
        return CpuFunction(name, signature, self._target, self._library, _read(self._code), symbol, probe)

    def write(self, symbol: str, data: bytes) -> None:
        ctypes.memmove(self._library.address(symbol), data, len(data))

    def read(self, symbol: str, size: int) -> bytes:
        return ctypes.string_at(self._library.address(symbol), size)


class CpuFunction(Function):
    """A kernel that runs here, within the limits that it would have on a GPU."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        target: CpuTarget,
        library: Library,
        code: ObjectFile,
        symbol: str,
        probe: Compiled,
    ) -> None:
        super().__init__(name, signature)
        self._static_shared = code.static_shared_bytes(symbol)
        for what, size, limit in (
            ("static shared memory", self._static_shared, _MAX_STATIC_SHARED),
            ("parameters", sum(parameter.size for parameter in signature), _MAX_PARAMETER_BYTES),
        ):
            if size > limit:
                raise CompileError(f"{name}() has {size} bytes of {what}, and a GPU's limit is {limit}.")
        self.max_threads = min(code.launch_bound(symbol) or _limits.MAX_THREADS, _limits.MAX_THREADS)
        self._target, self._library = target, library
        self._address, self._invoker = library.address(symbol), target.find_invoker(probe, name)

    def admit(self, shape: _limits.Shape) -> None:
        if shape.cluster or shape.cooperative:
            what = "clusters" if shape.cluster else "a cooperative launch"
            raise LaunchError(f"{self.name}(): the CPU target runs one block at a time, so not {what}.")
        if self._static_shared + shape.shared > self._target.max_shared:
            raise _limits.too_much_shared(
                self.name, shape.shared, self._static_shared, self._target.max_shared
            )

    def execute(self, shape: _limits.Shape, arguments: int) -> None:
        if report := self._target.runner.run(self._invoker, self._address, arguments, shape):
            lines = self._library.lines(report.calls[: report.depth])
            raise faults.explain(self.name, report, self._target.users_line(lines))


def _include(headers: Sequence[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)
