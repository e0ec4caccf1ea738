"""Compiles to a cubin with NVRTC, through cuda.core, and learns which files that read."""

import contextlib
import io
import json
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator, Sequence

from cuda.core import Program, ProgramOptions
from cuda.core.utils import make_program_cache_key

from cuda_mdspan._compile import diagnostics, elf
from cuda_mdspan._compile.cache import Compiled, cached
from cuda_mdspan._compile.headers import system_folders
from cuda_mdspan._compile.includes import Stamps, stamp_includes
from cuda_mdspan._compile.precompiled import Precompiled, Shelf, leading_includes
from cuda_mdspan._compile.reflection import PROBE_FILE
from cuda_mdspan._compile.source import Options, Source
from cuda_mdspan._errors import CompileError

# A user who sets one of these wants a real compile, of their own making.
_HANDS_OFF = ("pch", "create_pch", "use_pch", "pch_dir", "time", "fdevice_time_trace", "use_bundled_headers")
_HEADER_EVENT = "Processing Header File"
_BUILT_IN = "__nv_nvrtc_builtin_header.h"


class _Workshop:
    """What one process's compiles share.

    The trace that lists the included files is named in the options, and a precompiled header serves only
    the very options that made it. So all compiles use one path for it, one at a time.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.shelf = Shelf()
        self._name = f"cuda-mdspan-{uuid.uuid4().hex}"

    @contextlib.contextmanager
    def folder(self) -> Iterator[str]:
        path = os.path.join(tempfile.gettempdir(), self._name)
        with self.lock:
            os.mkdir(path, 0o700)
            try:
                yield path
            finally:
                shutil.rmtree(path, ignore_errors=True)


_workshop = _Workshop()
os.register_at_fork(after_in_child=lambda: _Workshop.__init__(_workshop))


class Unit:
    """One compile: `first` headers, the source's own, `headers`, the source, and then our `questions`."""

    def __init__(
        self,
        source: Source,
        options: Options,
        *,
        first: Sequence[str],
        headers: Sequence[str],
        questions: str,
        names: Sequence[str],
    ) -> None:
        self._source, self._names = source, list(names)
        self._user_folders = [source.folder, *options["include_path"]]
        self._options = {**options, "name": source.name}
        self._options["include_path"] = [*options["include_path"], *system_folders()]
        self._is_ours = not any(options.get(name) for name in _HANDS_OFF)
        leading = leading_includes(source.text, self._user_folders, system_folders())
        self._prefix = _include([*first, *leading])
        self._precompiles = (bool(leading) or len(first) > 1) and not options.get("pre_include")
        self._code = (
            self._prefix
            + "#pragma nv_hdrstop\n" * self._precompiles
            + _include(headers)
            + source.for_compiler(options)
            + f'#line 1 "{PROBE_FILE}"\n{questions}'
        )

    def compile(self) -> Compiled:
        return cached(f"{self._source.name} for {self._options['arch']}", self._cache_key(), self._compile)

    def _cache_key(self) -> bytes | None:
        if not self._is_ours or "__has_include" in self._source.text:
            return None
        with _explained():
            key: bytes = make_program_cache_key(
                code=self._code,
                code_type="c++",
                options=ProgramOptions(**self._options),
                target_type="cubin",
                name_expressions=self._names,
                # The included files are known only afterwards, so the entry itself lists and stamps them.
                extra_digest=b"stamped",
            )
        return key

    def _compile(self) -> tuple[Compiled, Stamps | None]:
        if self._is_ours:
            try:
                with _workshop.folder() as folder:
                    return self._compile_in(folder)
            except (OSError, json.JSONDecodeError):
                pass  # A full or read-only disk costs the cache and the precompiled header, no more.
            except diagnostics.Rejected as error:
                if error.in_source and not re.search(r"error while|cuda-mdspan-", str(error)):
                    raise
        return self._run(self._code, self._names), None

    def _compile_in(self, folder: str) -> tuple[Compiled, Stamps | None]:
        key = repr((self._prefix, sorted({**self._options, "name": None}.items())))
        header = None
        if self._precompiles:
            header = _workshop.shelf.get(key) or self._precompile(key, folder)
        started = time.time_ns()
        compiled, included = self._trace(self._code, self._names, folder, use_pch=header and header.path)
        if header:
            if len(included & header.stamps.keys()) > len(header.stamps) // 2:
                _workshop.shelf.discard(key)  # NVRTC read the headers anew, so it must have turned this down.
            included |= {path for path, stamp in header.stamps.items() if stamp is not None}
        return compiled, stamp_includes(included, self._user_folders, system_folders(), started)

    def _precompile(self, key: str, folder: str) -> Precompiled | None:
        """This takes a compile of its own, since NVRTC makes no such header of code that has a #line."""
        started = time.time_ns()
        _, included = self._trace(self._prefix, [], folder, create_pch=f"{folder}/pch")
        stamps = stamp_includes(included, self._user_folders, system_folders(), started)
        roots = tuple(os.path.join(root, "") for root in system_folders())
        if stamps is None or not all(path.startswith(roots) for path in included):
            return None
        return _workshop.shelf.add(key, f"{folder}/pch", stamps)

    def _trace(self, code: str, names: list[str], folder: str, **extra: object) -> tuple[Compiled, set[str]]:
        # NVRTC's own cache could answer without writing the trace.
        compiled = self._run(code, names, fdevice_time_trace=f"{folder}/trace", no_cache=True, **extra)
        return compiled, _read_trace(f"{folder}/trace.json")

    def _run(self, code: str, names: list[str], **extra: object) -> Compiled:
        log = io.StringIO()
        with _explained(self._source.name):
            program = Program(code, "c++", ProgramOptions(**self._options | extra))
            result = program.compile("cubin", name_expressions=names, logs=log)
        symbols = {name: os.fsdecode(symbol) for name, symbol in result.symbol_mapping.items()}
        return Compiled(_unescape_paths(bytes(result.code)), symbols, diagnostics.tidy(log.getvalue()))


def _include(headers: Sequence[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)


@contextlib.contextmanager
def _explained(name: str = "") -> Iterator[None]:
    """cuda.core has no public exception for a failed compile, so we go by its text."""
    try:
        yield
    except Exception as error:
        _, found, log = str(error).partition("compilation log:")
        if found:
            raise diagnostics.rejection(name, diagnostics.tidy(log)) from None
        missing = "nvrtc" in str(error).lower() and re.search(
            "not ?found|failure finding", repr(error).lower()
        )
        hint = "\nRun `pip install nvidia-cuda-nvrtc`." if missing else ""
        raise CompileError(f"NVRTC could not be run with these options: {error}{hint}") from error


def _read_trace(path: str) -> set[str]:
    """The included files. NVRTC has no -M, but its time trace names every one."""
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        events = json.load(file)["traceEvents"]
    if not any(event.get("name") == "CUDA C++ Front-End" for event in events):
        raise OSError("the trace does not cover the source")
    return {event["args"]["detail"] for event in events if event.get("name") == _HEADER_EVENT} - {_BUILT_IN}


def _unescape_paths(code: bytes) -> bytes:
    """Mends the paths in debug sections, where NVRTC spells a non-ASCII byte as an octal escape.

    Nothing may move, so each path is padded to its old length with slashes that change nothing.
    """

    def mend(found: re.Match[bytes]) -> bytes:
        path = re.sub(rb"\\([23][0-7]{2})", lambda escape: bytes([int(escape[1], 8)]), found[0])
        return (b"/" if path.startswith(b"/") else b".").ljust(len(found[0]) - len(path), b"/") + path

    mended = bytearray(code)
    for section in elf.sections(code):
        if ".debug_" in section.name:
            part = slice(section.offset, section.offset + section.size)
            mended[part] = re.sub(rb"(?:/|(?<=\0))[ -~]*\\[23][0-7]{2}[ -~]*(?=\0)", mend, code[part])
    return bytes(mended)
