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
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from cuda.core import Program, ProgramOptions
from cuda.core.utils import make_program_cache_key

from cuda_mdspan._compile import diagnostics, elf, trace
from cuda_mdspan._compile.cache import Compiled, cached, logger
from cuda_mdspan._compile.headers import early_macros, include_lines, system_folders
from cuda_mdspan._compile.includes import Stamps, are_certain, stamp_includes, stamp_some
from cuda_mdspan._compile.precompiled import Precompiled, Shelf, is_worth_it, leading_includes
from cuda_mdspan._compile.reflection import PROBE_FILE
from cuda_mdspan._compile.source import Options, Source
from cuda_mdspan._errors import CompileError

# A user who sets one of these wants a real compile, of their own making.
_HANDS_OFF = ("pch", "create_pch", "use_pch", "pch_dir", "time", "fdevice_time_trace", "use_bundled_headers")
_DISK_TROUBLE = r"error while|cuda-mdspan-[0-9a-f]{32}|trace file|precompiled header|\bPCH\b"

_Result = TypeVar("_Result")


class _Workshop:
    """What one process's compiles share.

    The trace that lists the included files is named in the options, and a precompiled header serves only
    the very options that made it. So all compiles use one path for it, one at a time.
    """

    #: NVRTC keeps a trace's state between compiles, and a forked process inherits it.
    is_spoiled = False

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
        # Without this default, NVRTC 13.0 takes a generic lambda in a kernel for host code.
        self._options = {"device_as_default_execution_space": True, **options, "name": source.name}
        self._options["include_path"] = [*options["include_path"], *system_folders()]
        if "define_macro" in options:
            self._options["define_macro"] = early_macros(options) or None
        pre_includes = options.get("pre_include") or []
        self._pre_includes = [pre_includes] if isinstance(pre_includes, str) else list(pre_includes)
        self._is_ours = not any(options.get(name) for name in _HANDS_OFF)
        leading = leading_includes(source.text, self._user_folders, system_folders())
        self._prefix = include_lines([*first, *leading, *headers], options)
        self._precompiles = is_worth_it([*first, *leading, *headers]) and not options.get("pre_include")
        directive, text = source.for_compiler(options).split("\n", 1)
        self._code = self._prefix + "#pragma nv_hdrstop\n" * self._precompiles + f"{directive}\n{text}"
        self._code += f'#line 1 "{PROBE_FILE}"\n{questions}' if questions else ""
        # A traced compile has no #line. It takes the prefix from a file, so that the source's lines keep
        # their numbers, and our questions are told by theirs.
        plain = trace.without_line_directives(text)
        self._traced_code, self._last_line = plain + questions, (source.name, text.count("\n"))
        self._needs_lines = plain != text or source.shown_name(options) != source.name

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

    def _compile(self) -> tuple[Compiled, Stamps]:
        started = time.time_ns()
        likely = trace.likely_headers(self._source.text, self._user_folders, self._pre_includes)
        if self._is_ours and not any(likely.values()) and (found := _attempt(self._compile_traced)):
            return found[0], stamp_includes(found[1], self._user_folders, system_folders(), started)
        compiled = _attempt(self._compile_untraced) if self._is_ours else None
        return compiled or self._run(self._code, self._names), stamp_some(likely)

    def _compile_traced(self, folder: str) -> tuple[Compiled, set[str]]:
        if _workshop.is_spoiled:
            raise trace.Spoiled
        exact = self._run(self._code, self._names) if self._needs_lines else None
        key, header = self._shelf_key("traced"), None
        if self._precompiles:
            header = _workshop.shelf.get(key) or self._precompile(key, folder)
        compiled, included = self._trace(
            self._traced_code, self._names, folder, use_pch=header and header.path
        )
        if header:
            if len(included & header.included) > len(header.included) // 2:
                _workshop.shelf.discard(key)  # NVRTC read the headers anew, so it must have turned this down.
            included |= header.included
        return exact or compiled, included

    def _precompile(self, key: str, folder: str) -> Precompiled | None:
        """This takes a compile of its own, since NVRTC would take in the user's leading headers too."""
        started = time.time_ns()
        try:
            _, included = self._trace("", [], folder, create_pch=f"{folder}/pch")
        except diagnostics.Rejected:
            return None  # The compile proper shows the error in its place.
        stamps = stamp_includes(included, self._user_folders, system_folders(), started)
        roots = tuple(os.path.join(root, "") for root in system_folders())
        if not are_certain(stamps) or not all(path.startswith(roots) for path in included):
            return None
        return _workshop.shelf.add(key, f"{folder}/pch", included, stamps)

    def _compile_untraced(self, folder: str) -> Compiled:
        key, header = self._shelf_key("untraced"), None
        # With no folder of the user's on the path, the prefix can reach none of their headers.
        if self._precompiles and self._options["include_path"] == system_folders():
            header = _workshop.shelf.get(key)
            if header is None:
                with contextlib.suppress(diagnostics.Rejected):
                    self._run(self._prefix, [], create_pch=f"{folder}/pch")
                header = _workshop.shelf.add(key, f"{folder}/pch", set(), {})
        return self._run(self._code, self._names, use_pch=header and header.path)

    def _shelf_key(self, kind: str) -> str:
        return repr((kind, self._prefix, sorted({**self._options, "name": None}.items())))

    def _trace(self, code: str, names: list[str], folder: str, **extra: object) -> tuple[Compiled, set[str]]:
        if _workshop.is_spoiled:
            raise trace.Spoiled
        prefix = f"{folder}/prefix.h"
        Path(prefix).write_text(self._prefix, "utf-8")
        # NVRTC's own cache could answer without writing the trace.
        extra |= {"fdevice_time_trace": f"{folder}/trace", "no_cache": True}
        try:
            compiled = self._run(
                code, names, self._last_line, pre_include=[prefix, *self._pre_includes], **extra
            )
            return compiled, trace.read_included(f"{folder}/trace.json") - {prefix}
        except diagnostics.Rejected:
            Path(folder, "trace.json").unlink(missing_ok=True)
            _end_trace(folder, self._options["arch"])
            raise
        except trace.Spoiled:
            logger.info("NVRTC can no longer list included files, so this process adds no more to the cache")
            _workshop.is_spoiled = True
            raise
        finally:
            # The next compile would append to it, and then fail to read it.
            Path(folder, "trace.json").unlink(missing_ok=True)

    def _run(
        self, code: str, names: list[str], last_line: tuple[str, int] | None = None, **extra: object
    ) -> Compiled:
        log = io.StringIO()
        with _explained(self._source.name, last_line):
            # A traceback must not hold the Program: cuda.core 1.2 fails to collect one that is in a cycle.
            options = ProgramOptions(**self._options | extra)
            result = Program(code, "c++", options).compile("cubin", name_expressions=names, logs=log)
        symbols = {name: os.fsdecode(symbol) for name, symbol in result.symbol_mapping.items()}
        return Compiled(
            _unescape_paths(bytes(result.code)), symbols, diagnostics.tidy(log.getvalue(), last_line)
        )


def _end_trace(folder: str, arch: str) -> None:
    """A failed compile leaves its trace running, and the next would write it to the working directory."""
    with contextlib.suppress(CompileError), _explained():
        options = ProgramOptions(arch=arch, fdevice_time_trace=f"{folder}/trace", no_cache=True)
        Program("", "c++", options).compile("cubin")


def _attempt(compile: Callable[[str], _Result]) -> _Result | None:
    """A full or read-only disk, or a spoiled trace, costs the cache or the precompiled header, no more."""
    try:
        with _workshop.folder() as folder:
            return compile(folder)
    except (OSError, json.JSONDecodeError, trace.Spoiled):
        return None
    except diagnostics.Rejected as error:
        if re.search(_DISK_TROUBLE, str(error)):
            return None
        raise


@contextlib.contextmanager
def _explained(name: str = "", last_line: tuple[str, int] | None = None) -> Iterator[None]:
    """cuda.core has no public exception for a failed compile, so we go by its text."""
    try:
        yield
    except Exception as error:
        _, found, log = str(error).partition("compilation log:")
        if found:
            raise diagnostics.rejection(name, diagnostics.tidy(log, last_line)) from None
        missing = "nvrtc" in str(error).lower() and re.search(
            "not ?found|failure finding", repr(error).lower()
        )
        hint = "\nRun `pip install nvidia-cuda-nvrtc`." if missing else ""
        raise CompileError(f"NVRTC could not be run with these options: {error}{hint}") from error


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
