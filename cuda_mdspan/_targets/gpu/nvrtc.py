"""Compiles to a cubin, to PTX or to LTO-IR with NVRTC, through cuda.core."""

import atexit
import copy
import gzip
import io
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions
from cuda.core.utils import make_program_cache_key

from cuda_mdspan._compile import diagnostics
from cuda_mdspan._compile.cache import Compiled, cached
from cuda_mdspan._compile.failures import handling
from cuda_mdspan._compile.headers import VARIANT_HEADERS, find_optional, nvrtc_shims, system_folders
from cuda_mdspan._compile.implied import missing_headers, supplying
from cuda_mdspan._compile.includes import UNKNOWN, Stamps, are_certain, stamp_includes
from cuda_mdspan._compile.macros import definitions, early_macros, include_lines, listed
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.precompiled import PrecompiledHeaders, is_worth_it, leading_includes
from cuda_mdspan._compile.scan import Scan, while_unchanged
from cuda_mdspan._compile.source import Source
from cuda_mdspan._compile.toolkit import nvrtc_version
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect.reflection import PROBE_FILE

# A user who sets one of these wants a real compile, of their own making.
_HANDS_OFF = ("pch", "create_pch", "use_pch", "pch_dir", "time", "fdevice_time_trace", "use_bundled_headers")
_DISK_TROUBLE = r"error while|precompiled header|\bPCH\b"
# Whoever resizes NVRTC's heap spoils every precompiled header. NVRTC then only warns, and parses it all anew.
_HEAP_MOVED = "incompatible precompiled header"
_PRECOMPILES_SINCE, _HAS_CACHE_SINCE = (12, 8), (12, 9)
_HEAP_BYTES = 1 << 30  # NVRTC's default is too small for CCCL.
# CCCL unrolls its type lists this far under nvcc. Its 16 for NVRTC triples the time of every compile.
_LESS_UNROLLING = "#ifndef _CCCL_META_UNROLL_LIMIT\n#define _CCCL_META_UNROLL_LIMIT 10\n#endif\n"

_precompiled = PrecompiledHeaders()
_exiting = threading.Event()


@atexit.register
def _stop_precompiling() -> None:
    """Wait for daemon threads to leave NVRTC's heap of precompiled headers, which it frees at exit."""
    _exiting.set()
    with _precompiled.lock:
        pass


class Unit:
    """One compile: our headers, the source's leading ones, other `headers`, the source, and `questions`."""

    def __init__(
        self, source: Source, options: Options, headers: Sequence[str], questions: str, names: Sequence[str]
    ) -> None:
        self._source, self._names, self._given = source, list(names), options
        self._version = nvrtc_version()
        self._product = "ltoir" if options.get("link_time_optimization") else "cubin"
        is_ptx = self._product == "cubin" and options["arch"].startswith("compute_")
        self.kind = "ptx" if is_ptx else self._product
        self._system_folders = [nvrtc_shims(), *system_folders()]
        self._user_folders = source.user_folders(options)
        # Without this default, NVRTC 13.0 takes a generic lambda in a kernel for host code.
        self._options = {"device_as_default_execution_space": True, **options, "name": source.path}
        self._options["include_path"] = [*options["include_path"], *self._system_folders]
        if "define_macro" in options:
            self._options["define_macro"] = [macro.given for macro in early_macros(options)] or None
        if options.get("pre_include"):  # The bounds checks must come before anything that may include mdspan.
            first = [header for header in headers if header.startswith("cuda_mdspan/detail/bounds/")]
            self._options["pre_include"] = first + listed(options, "pre_include")
        self._is_ours = not any(options.get(name) for name in _HANDS_OFF)
        leading = leading_includes(source.text, self._user_folders, self._system_folders)
        late = [header for header in headers if header in VARIANT_HEADERS]
        headers = [header for header in headers if header not in late]
        ours = [header for header in headers if header.startswith("cuda_mdspan/detail/")]
        prefix = [*dict.fromkeys(ours), *leading, *(header for header in headers if header not in ours)]
        self._prefix = _LESS_UNROLLING + include_lines(prefix, options)
        can_precompile = self._version >= _PRECOMPILES_SINCE and not options.get("pre_include")
        self._precompiles = can_precompile and is_worth_it(prefix)
        self._head = self._prefix + "#pragma nv_hdrstop\n" * self._precompiles
        self._body = include_lines(late, options) + definitions(options) + source.for_compiler(options)
        self._body += f'#line 1 "{PROBE_FILE}"\n{questions}' if questions else ""

    def compile(self) -> Compiled:
        label = f"{self._source.name} for {self._options['arch']}"
        return cached(label, self._cache_key(), lambda: supplying(self._compile_with, _missing))

    def _cache_key(self) -> bytes | None:
        if not self._is_ours or "__has_include" in self._source.text:
            return None
        with handling(Exception, self._explain):
            key: bytes = make_program_cache_key(
                code=self._head + self._body,
                code_type="c++",
                options=ProgramOptions(**self._options),
                target_type=self._product,
                name_expressions=self._names,
                # The included files are known only afterwards, so the entry itself lists and stamps them.
                extra_digest=b"stamped",
            )
        return key

    def _compile_with(self, supplied: Sequence[str]) -> Compiled:
        """Compile with more headers, and with more folders, which are the absolute paths."""
        unit, folders = copy.copy(self), [*filter(os.path.isabs, supplied)]
        unit._system_folders = self._system_folders + folders
        unit._options = self._options | {"include_path": self._options["include_path"] + folders}
        lines = include_lines([each for each in supplied if each not in folders], self._given)
        code = self._head + lines + self._body
        return while_unchanged(lambda: unit._scan(code), lambda scan: unit._compile(code, scan))

    def _compile(self, code: str, scan: Scan) -> Compiled:
        started = time.time_ns()
        compiled = self._run_precompiled(code) if self._is_ours and self._precompiles else None
        compiled = compiled or self._run(code, self._names)[0]
        return compiled._replace(stamps=self._stamp(scan, started))

    def _scan(self, code: str) -> Scan:
        return Scan(code, self._options, self._user_folders, self._system_folders)

    def _stamp(self, scan: Scan, started: int) -> Stamps:
        stamps = stamp_includes(scan.files, self._user_folders, self._system_folders, started)
        return stamps if scan.is_complete else stamps | UNKNOWN

    def _run_precompiled(self, code: str) -> Compiled | None:
        """Compile with a precompiled header. Return None if there can be none, as on a full disk."""
        settings = {name: value for name, value in self._options.items() if value is not None}
        key = repr((self._prefix, sorted((settings | {"name": None}).items())))
        with _precompiled.lock, handling(OSError):
            if _exiting.is_set() or not (header := _precompiled.get(key, self._precompile)):
                return None
            try:
                compiled, log = self._run(code, self._names, use_pch=header.path)
            except diagnostics.Rejected as error:
                if not re.search(_DISK_TROUBLE, str(error)):
                    raise
                _precompiled.discard(key)
                return None
            if _HEAP_MOVED in log:
                _precompiled.discard(key)
            return compiled
        return None

    def _precompile(self, path: Path) -> Stamps:
        """Write the precompiled header. It takes its own compile: NVRTC makes none of code with a #line."""
        stamps = self._stamp(scan := self._scan(self._prefix), time.time_ns())
        if not are_certain(stamps) or scan.has_user_files:
            return UNKNOWN
        if nvrtc.nvrtcGetPCHHeapSize()[1] < _HEAP_BYTES:
            nvrtc.nvrtcSetPCHHeapSize(_HEAP_BYTES)
        try:
            self._run(self._prefix, [], create_pch=str(path))
        except diagnostics.Rejected:
            return UNKNOWN  # The compile proper shows the error in its place.
        return stamps

    def _run(self, code: str, names: list[str], **extra: object) -> tuple[Compiled, str]:
        """Call NVRTC, and return the result and the log before it was tidied."""
        log = io.StringIO()
        # NVRTC's own cache would hold a second copy, could answer without making a header, and starts CUDA.
        options = self._options | {"no_cache": self._version >= _HAS_CACHE_SINCE} | extra
        with handling(Exception, self._explain):
            program = Program(code, "c++", ProgramOptions(**options))
            try:
                result = program.compile(self._product, names, log)
                ptx = b"" if self.kind == "ltoir" else _read_ptx(program)
            finally:
                del program  # A traceback must not hold it: cuda.core 1.2 fails to collect one in a cycle.
        symbols = {name: os.fsdecode(symbol) for name, symbol in result.symbol_mapping.items()}
        said, made = log.getvalue(), ptx if self.kind == "ptx" else bytes(result.code)
        return Compiled(made, symbols, diagnostics.tidy(said), ptx=gzip.compress(ptx, 1, mtime=0)), said

    def _explain(self, error: Exception) -> CompileError:
        """Tell from its text why a compile failed, since cuda.core has no public exception for that."""
        _, found, log = str(error).partition("compilation log:")
        if "invalid value for --gpu-architecture" in log:
            known = ", ".join(f"sm_{number}" for number in nvrtc.nvrtcGetSupportedArchs()[1])
            version = ".".join(map(str, self._version))
            return CompileError(
                f"NVRTC {version} cannot compile for the architecture {self._given['arch']}. "
                f"It has {known}.\nChoose one of those, or leave `arch` out to compile for the device."
            )
        if found:
            return diagnostics.rejection(self._source.name, diagnostics.tidy(log), log)
        return CompileError(f"NVRTC could not be run with these options: {error}")


def _read_ptx(program: Program) -> bytes:
    """Get the PTX from NVRTC itself, since cuda.core gives it only where there is a driver."""
    text = bytearray(nvrtc.nvrtcGetPTXSize(program.handle)[1])
    nvrtc.nvrtcGetPTX(program.handle, text)
    return bytes(text)


def _missing(log: str) -> list[str]:
    headers = re.findall(r'cannot open source file "([^"]+)"', log)
    return [*missing_headers(log), *filter(None, map(find_optional, headers))]
