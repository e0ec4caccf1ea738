"""What a mangled name says.

The demangler gives up on long names and on some expressions, so `read_name` reads the start of one itself.
"""

import ctypes
import functools
import re
from collections.abc import Container
from typing import NamedTuple

from cuda_mdspan._reflect.types import Type, parse, split_template

_NOT_THE_USERS = r"__.*|cuda|cuda_mdspan.*|thrust|cub|nv|cooperative_groups|std"
_UNNAMED = r"(_INTERNAL_\w+|\(anonymous namespace\))::"


class Name(NamedTuple):
    parts: tuple[str, ...]  #: The named scopes and the name. For a function's static, the function's.
    is_whole: bool  #: False for a template's instance and a function's static, which `parts` do not name.
    numbers: tuple[int, ...] = ()  #: The leading template arguments of type int.


def read_name(symbol: str) -> Name:
    mangled = symbol.encode(errors="surrogateescape")
    if not (start := re.match(rb"_Z(Z*)(N[KVRO]*)?", mangled)):
        return Name((symbol,), True) if symbol.isidentifier() else Name((), False)
    rest, is_nested, parts = mangled[start.end() :], bool(start[2]), list[str]()
    while (is_nested or not parts) and (found := re.match(rb"L?(\d+)", rest)):
        end = found.end() + int(found[1])
        parts.append(rest[found.end() : end].decode(errors="replace"))
        rest = rest[end:]
    named = tuple(part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_")))
    is_whole = not start[1] and (rest.startswith(b"E") if is_nested else not rest.startswith(b"I"))
    numbers = re.findall(rb"\d+", found[0]) if (found := re.match(rb"I(Li\d+E)+", rest)) else []
    return Name(named, is_whole and bool(named), tuple(map(int, numbers)))


def source_name(symbol: str) -> str | None:
    """How C++ names a function or variable. None for a template's instance or a function's static."""
    name = read_name(symbol)
    return "::".join(name.parts) if name.is_whole else None


def variable_name(symbol: str) -> str | None:
    """A name for one of the user's variables. None for the compiler's own and those of CUDA's libraries."""
    if symbol.startswith("_ZN4cuda"):  # NVRTC 13.0 emits over a thousand of CCCL's constants.
        return None
    parts = read_name(symbol).parts
    if not parts or re.fullmatch(_NOT_THE_USERS, parts[0]):
        return None
    return source_name(symbol) or str(parse(re.sub(_UNNAMED, "", demangle(symbol) or symbol)))


def own_name(symbol: str) -> str:
    """Name a type without its scopes. Its template arguments, if it has any, are left out of its brackets."""
    if (text := demangle(symbol)) is None:
        name = read_name(symbol)
        return name.parts[-1] + "<>" * (not name.is_whole) if name.parts else symbol
    while (shorter := re.sub(r"\([^()]*\)|<[^<>()]*>", "\0", text)) != text:
        text = shorter
    return text.rpartition("::")[2].replace("\0", "<>")


def is_static_local(variable: str) -> bool:
    return variable.startswith("_ZZ")


def is_local_to(variable: str, functions: Container[str]) -> bool:
    """Whether the symbol `variable` is a static inside one of the symbols `functions`."""
    heads = (variable[3:end] for end, letter in enumerate(variable) if letter == "E")
    return is_static_local(variable) and any(
        f"_Z{head}" in functions or head.lstrip("0123456789") in functions for head in heads
    )


def template_arguments(symbol: str) -> tuple[Type, ...]:
    """Those of a kernel. Only its name is demangled, since its parameters may hold expressions."""
    names = (demangle(symbol[:end]) for end in range(len(symbol)) if symbol[end - 1 : end + 1] == "Ev")
    return next(filter(None, (parse(re.sub(_UNNAMED, "", name)).arguments for name in names if name)), ())


def parameter_types(symbol: str) -> list[Type]:
    """Those of a function, or none if its symbol does not tell."""
    text = (symbol.startswith("_Z") and demangle(symbol)) or ""
    lists = (split_template(f"_<{text[at + 1 : -1]}>")[1] for at, letter in enumerate(text) if letter == "(")
    return [*map(parse, next(filter(None, lists), []))]


# The process's own, which a preloaded allocator replaces. A lookup through libstdc++ would find glibc's.
_free = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("free", ctypes.CDLL(None)))


@functools.cache
def _runtime() -> ctypes.CDLL:
    runtime = ctypes.CDLL("libstdc++.so.6")
    runtime.__cxa_demangle.restype = ctypes.c_void_p
    return runtime


def demangle(symbol: str) -> str | None:
    """The symbol as C++, without CCCL's inline namespaces. None if it is beyond the demangler."""
    address = _runtime().__cxa_demangle(symbol.encode(), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode()
    _free(address)
    text = re.sub(r"(?<=::)(__\d+|__version_bump_ver\d+_|THRUST_\w+_NS|_V_\w+)::", "", text)
    return text.replace(" >", ">")
