"""The user's source text and compiler options, checked and put in one form."""

import codecs
import copy
import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cuda.core import ProgramOptions

from cuda_mdspan._compile.cache import save_source
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.refusals import type_name

Options = dict[str, Any]

_NOT_RUNNABLE = ("link_time_optimization", "gen_opt_lto", "fdevice_syntax_only")


@dataclasses.dataclass(frozen=True)
class Source:
    """`name` is a file's absolute path, or a label for a string, whose includes start from the cwd."""

    text: str
    name: str = "kernel.cu"
    is_file: bool = False

    @classmethod
    def from_string(cls, text: object, name: str | None) -> "Source":
        if not isinstance(text, str):
            hint = " For a file, use Module.from_file(path)." if isinstance(text, os.PathLike) else ""
            raise ArgumentError(f"The source must be a str, not {type_name(text)}.{hint}")
        if re.fullmatch(r"[^\s;#]+\.(cu|cuh|cpp|h)", text):
            raise ArgumentError(f"{text!r} is a path and not source code. Use Module.from_file(path).")
        return cls(text.removeprefix("\ufeff"), name or cls.name)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "Source":
        name = str(Path(path).absolute())
        return cls(_decode(Path(path).read_bytes()), name, is_file=True)

    def __post_init__(self) -> None:
        if found := re.search("[\0\ud800-\udfff]", self.text):
            line = self.text.count("\n", 0, found.start()) + 1
            raise CompileError(f"{self.name}({line}): the character {found[0]!r} is not text.")
        if re.search("[\0\n\r\ud800-\udfff]", self.name):
            raise CompileError(f"The compiler cannot take the name {self.name!r}. Rename the file or folder.")

    @property
    def folder(self) -> str:
        """Where quoted includes are looked for first. It is empty for the working directory."""
        return os.path.dirname(self.name)

    def user_folders(self, options: Options) -> list[str]:
        """Where the user's headers may be. A `pre_include` is looked for in the working directory too."""
        return [self.folder, *options["include_path"], *[""] * bool(options.get("pre_include"))]

    def shown_name(self, options: Options) -> str:
        """The name in messages and line tables. For a debugger, a string is saved as a file."""
        if not self.is_file and (options.get("debug") or options.get("lineinfo")):
            return save_source(self.text, os.path.basename(self.name) or Source.name)
        return self.name

    def for_compiler(self, options: Options) -> str:
        """The text under its own name and line numbers, safe to put between other code."""
        name = self.shown_name(options)
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        text = self.text.replace("\r\n", "\n").replace("\r", "\n")
        return f'#line 1 "{quoted}"\n{text}\n\n'


def _decode(data: bytes) -> str:
    for mark, encoding in (
        (codecs.BOM_UTF32_LE, "utf-32"),
        (codecs.BOM_UTF32_BE, "utf-32"),
        (codecs.BOM_UTF16_LE, "utf-16"),
        (codecs.BOM_UTF16_BE, "utf-16"),
        (b"", "utf-8-sig"),
    ):
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError:
                break
    # Bytes of an older encoding are nearly always in comments, where any reading of them will do.
    return data.decode("latin-1")


def read_options(options: object) -> Options:
    """The fields that were set, with `include_path` as a list of absolute paths."""
    known = [field.name for field in dataclasses.fields(ProgramOptions)]
    if isinstance(options, ProgramOptions):
        options = {name: getattr(options, name) for name in known}
    if not isinstance(options, Mapping | None):
        raise ArgumentError(
            f"options must be a cuda.core.ProgramOptions or a dict of its fields, not {type_name(options)}. "
            "For example: {'std': 'c++20', 'define_macro': [('TILE', '16')]}."
        )
    # Later compiles must not see what the caller does to a list afterwards.
    fields = {name: copy.copy(value) for name, value in (options or {}).items() if value is not None}
    for name in fields:
        if name not in known:
            raise ArgumentError(f"ProgramOptions has no field {name!r}. Its fields are: {', '.join(known)}.")
        if name in _NOT_RUNNABLE and fields[name]:
            raise ArgumentError(f"With the option {name}, the compiler makes no code that can be launched.")
    if not isinstance(fields.get("name", ""), str):
        raise ArgumentError(f"The option name must be a str, not {type_name(fields['name'])}.")
    if fields.get("name") == "default_program":
        del fields["name"]
    if fields.setdefault("std", "c++17") in ("c++03", "c++11", "c++14"):
        raise ArgumentError(f"Kernels must be C++17 or newer, not {fields['std']}.")
    paths = fields.get("include_path", ())
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    try:
        fields["include_path"] = [str(Path(path).absolute()) for path in paths]
    except TypeError:
        raise ArgumentError(f"include_path must be a path or a sequence of paths, not {paths!r}.") from None
    return fields
