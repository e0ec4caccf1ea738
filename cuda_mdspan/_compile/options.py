"""The user's compiler options, checked and put in one form."""

import copy
import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cuda.core import ProgramOptions

from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.refusals import type_name

Options = dict[str, Any]

#: What is compiled for when there is no GPU to ask and no `arch` was given.
DEFAULT_ARCH = "sm_90"

_NOT_RUNNABLE = ("link_time_optimization", "gen_opt_lto", "fdevice_syntax_only")


class Macro(NamedTuple):
    given: Any  #: as `define_macro` had it
    text: Any  #: `NAME` or `NAME=VALUE`, unless what was given is no macro
    name: str = ""  #: empty unless it has one of the usual forms
    definition: str = ""  #: what follows the name in a #define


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


def macros(options: Options) -> list[Macro]:
    given = options.get("define_macro", [])
    is_pair = isinstance(given, tuple) and len(given) == 2 and all(isinstance(part, str) for part in given)
    return [*map(_read_macro, given if isinstance(given, list | tuple) and not is_pair else [given])]


def _read_macro(given: object) -> Macro:
    text = "=".join(map(str, given)) if isinstance(given, tuple) and len(given) == 2 else given
    is_text = all(isinstance(part, str) for part in (given if isinstance(given, tuple) else [given]))
    if is_text and isinstance(text, str) and (found := re.fullmatch(r"(\w+)(\([^=\n]*\))?(?:=(.*))?", text)):
        return Macro(given, text, found[1], f"{found[2] or ''} {'1' if found[3] is None else found[3]}")
    return Macro(given, text)
