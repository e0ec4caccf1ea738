"""Compiles and links through the disk cache. Each failure raises Rejected, with the bare log."""

import functools
import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from cuda_mdspan._compile.cache import Compiled, cached, key_for
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.failures import handling
from cuda_mdspan._compile.headers import get_include, nvrtc_shims, system_folders
from cuda_mdspan._compile.implied import missing_headers, supplying
from cuda_mdspan._compile.includes import UNKNOWN, Stamps, own_headers, stamp_includes
from cuda_mdspan._compile.macros import definitions, include_lines
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.precompiled import Precompiled, PrecompiledHeaders, leading_includes
from cuda_mdspan._compile.scan import Scan, while_unchanged
from cuda_mdspan._compile.source import Source
from cuda_mdspan._reflect import reflection
from cuda_mdspan._targets.cpu import nvrtc_macros
from cuda_mdspan._targets.cpu.compiler import Compiler, scratch_folder
from cuda_mdspan._targets.cpu.flags import base_flags, macro_flags, pre_include_flags

_PRELUDE = "cuda_mdspan/detail/cpu/prelude.cuh"
_BOUNDS_HEADER = "cuda_mdspan/detail/bounds/cpu.cuh"
_MDSPAN_HEADER = "cuda_mdspan/mdspan.cuh"

_precompiled = PrecompiledHeaders()


def header_folders() -> list[str]:
    """List the include path after the user's. The shims come first, to replace some of CUDA's headers."""
    return [os.path.join(get_include(), "cuda_mdspan/detail/cpu/shims"), *system_folders()]


def system_roots(compiler: Compiler) -> list[str]:
    """List every folder of headers that are not the user's, in each spelling that a compiler reports."""
    folders = [*header_folders(), *compiler.folders]
    return [*dict.fromkeys([*folders, *map(os.path.normpath, folders), *map(os.path.realpath, folders)])]


class Unit:
    """One compile: our headers, other `headers`, the source, and `questions`.

    `path` is where the source is saved. The `options` hold `check_bounds` and `sanitize` too.
    """

    def __init__(
        self,
        compiler: Compiler,
        source: Source,
        path: str,
        options: Options,
        headers: Sequence[str],
        questions: str,
    ) -> None:
        self._compiler, self._options = compiler, options
        self._user_folders = source.user_folders(options)
        known = [*header_folders(), nvrtc_shims()]  # The last has the standard's names.
        self._leading = leading_includes(source.text, self._user_folders, known)
        ours = [_PRELUDE, reflection.HEADER, *[_BOUNDS_HEADER] * options["check_bounds"]]
        # Most sources start with our header. A pre_include comes before it, and may configure it.
        has_mdspan = self._leading[:1] == [_MDSPAN_HEADER] and not options.get("pre_include")
        self._prefix = include_lines(ours + [_MDSPAN_HEADER] * has_mdspan, options)
        if options.get("define_macro"):  # Included here, they are out of those macros' reach.
            headers = [*self._leading, *headers]
        self._code = include_lines(headers, options) + definitions(options)
        self._code += Source(source.text, path, is_file=True).for_compiler(options)
        self._code += f'#line 1 "{reflection.PROBE_FILE}"\n{questions}'
        self._flags = [*base_flags(compiler, options), *macro_flags(options)]
        # A precompiled header need not have been made with these.
        self._late_flags = [f"-iquote{source.folder or '.'}", *pre_include_flags(options)]
        self._late_flags += [f"-I{each}" for each in options["include_path"]]

    def compile(self, label: str, finish: Callable[[Compiled], Compiled]) -> Compiled:
        """Compile, and cache what `finish` makes of the result."""

        def run(scan: Scan) -> Compiled:
            return supplying(functools.partial(self._compile, scan), _missing)

        # Only the user's files are scanned. The compiler lists the system's, whose times are trusted.
        scan = functools.partial(Scan, self._code, self._options, self._user_folders, ())
        texts = self._prefix, self._leading, self._code
        inputs = self._compiler, self._flags, self._late_flags, texts, self._user_folders, header_folders()
        key = None if "__has_include" in self._code else key_for(inputs)
        return cached(f"{label} for the CPU", key, lambda: finish(while_unchanged(scan, run)))

    def _compile(self, scan: Scan, lines: Sequence[str]) -> Compiled:
        """Compile with `lines` put after the source's leading includes."""
        with scratch_folder() as folder:
            prefix, unit, output = folder / ".prefix.h", folder / ".unit.cpp", folder / ".unit.o"
            prefix.write_text(self._prefix)
            leading = include_lines(self._leading, self._options) if lines else ""
            unit.write_bytes("".join([leading, *lines, self._code]).encode())
            if header := self._find_precompiled():
                Path(f"{prefix}.gch").symlink_to(header.path)
            macros = nvrtc_macros.provide(folder, self._code, scan, header_folders())
            arguments = [*self._flags, "-include", str(prefix), *macros, *self._late_flags, "-c"]
            compiled = _compile_file(self._compiler, arguments, unit, output, self._user_folders, header)
        unwatched = {path for path, _, _ in own_headers(compiled.stamps)} - {
            *map(os.path.abspath, scan.files)
        }
        return compiled._replace(stamps=compiled.stamps | UNKNOWN) if unwatched else compiled

    def _find_precompiled(self) -> Precompiled | None:
        if macro_flags(self._options) or self._compiler.is_clang:  # A macro may change what the prefix means.
            return None
        key = (self._compiler, tuple(self._flags), self._prefix, *header_folders())
        header = _precompiled.get(key, self._precompile)
        if header and (include_path := self._options["include_path"]):
            # It was made without that path, which may hold a header in the place of one of the system's.
            found = stamp_includes(header.stamps, include_path, system_roots(self._compiler), time.time_ns())
            return None if own_headers(found) else header
        return header

    def _precompile(self, path: Path) -> Stamps:
        """Write the precompiled header. Unlike NVRTC's it serves other processes too, so it is cached."""
        flags = [*self._flags, "-x", "c++-header"]
        header = compile_our_code(self._compiler, "the precompiled header", flags, self._prefix, path)
        with handling(OSError):
            if not path.exists():
                path.write_bytes(header.code)
            return header.stamps
        return UNKNOWN


def _missing(log: str) -> list[str]:
    """List the lines that the code lacks. It may define int64_t as NVRTC does, and the C library does not."""
    own = re.findall(
        r"(?:conflicting declaration|typedef redefinition).*\b(u?int\d+_t|u?intptr_t|ssize_t|ulong)\b", log
    )
    lines = [f"#include <{header}>\n" for header in missing_headers(log)]
    return lines + [f"#define {name} cuda_mdspan_{name}\n" for name in own]


def _compile_file(
    compiler: Compiler,
    arguments: Sequence[str],
    source: Path,
    output: Path,
    user_folders: Sequence[str] = (),
    header: Precompiled | None = None,
) -> Compiled:
    """Run the compiler on a file in a scratch folder, and stamp all that it and the `header` included."""
    rule, started = output.with_name(".rule"), time.time_ns()
    # To name a folder that the compiler has already would move it, and break its #include_next.
    search = [f"-isystem{folder}" for folder in header_folders() if folder not in compiler.folders]
    outputs = ["-MD", "-MT", "unit", "-MF", str(rule), "-o", str(output)]
    log = compiler.run([*outputs, *arguments, *search, str(source)], [header.descriptor] if header else [])
    included = {path for path in _prerequisites(rule) if not path.startswith(str(source.parent))}
    included |= {path for path, stamp in (header.stamps if header else {}).items() if stamp}
    stamps = stamp_includes(included, user_folders, system_roots(compiler), started)
    return Compiled(output.read_bytes(), {}, log, stamps)


def compile_our_code(
    compiler: Compiler, label: str, flags: Sequence[str], code: str, output: Path
) -> Compiled:
    """Compile text that includes no header of the user's. If it is cached, `output` is not written."""

    def run() -> Compiled:
        source = output.with_name(".prefix.h")
        source.write_text(code)
        return _compile_file(compiler, flags, source, output)

    return cached(f"{label} for the CPU", key_for((compiler, flags, code, header_folders())), run)


def _prerequisites(rule: Path) -> list[str]:
    """List the files that a rule for make depends on."""
    words = re.findall(r"(?:\\ |\S)+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words[1:]]


def merge(compiler: Compiler, label: str, objects: Sequence[bytes]) -> Compiled:
    """Merge several object files into one."""
    return _link(compiler, f"the link of {label}", objects, ["-r", "-nostdlib"])


def link(compiler: Compiler, label: str, inputs: Sequence[bytes], flags: Sequence[str]) -> bytes:
    """Link object files and other libraries into a shared library."""
    # A kernel may share its name with a function of the C library, so the library's own names come first.
    flags = ["-shared", "-pthread", "-Wl,-Bsymbolic,--no-undefined,-z,noexecstack", *flags]
    return _link(compiler, f"the library of {label}", inputs, flags).code


def _link(compiler: Compiler, label: str, inputs: Sequence[bytes], flags: Sequence[str]) -> Compiled:
    def run() -> Compiled:
        with scratch_folder() as folder:
            paths = [folder / f"{number}.o" for number in range(len(inputs))]
            for path, code in zip(paths, inputs, strict=True):
                path.write_bytes(code)
            output = folder / "library.so"
            with handling(Rejected, lambda error: Rejected(str(error).replace(f"{folder}/", ""))):
                compiler.run([*flags, *map(str, paths), "-o", str(output)])
            return Compiled(output.read_bytes(), {}, "", {})

    digests = [hashlib.sha256(code).hexdigest() for code in inputs]
    return cached(label, key_for((compiler, flags, digests, os.confstr("CS_GNU_LIBC_VERSION"))), run)
