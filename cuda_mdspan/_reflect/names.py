"""C++ names as text: those that users give us, and those that the compiler gives back."""

import ctypes
import functools
import re

from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.refusals import brief

_QUALIFIED = r"(?:::)?[^\W\d]\w*(?:::[^\W\d]\w*)*"
# Enough for types and constant expressions, and too little to end a declaration or start a comment.
_INNER = re.compile(r"(?:[\w :,<>*&+\-%|^~!=?.()\[\]]|/(?![/*]))*")
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}
_LONGEST = 8192
_NOT_THE_USERS = r"__.*|cuda|cuda_mdspan.*|thrust|cub|nv|cooperative_groups|std"
_UNNAMED = r"(_INTERNAL_\w+|\(anonymous namespace\))::"


def check_name(name: object, what: str) -> str:
    """A name that is safe to write into generated code: `k`, `ns::k` or `k<float, 2>`."""
    if isinstance(name, str) and len(name) <= _LONGEST:
        text = re.sub(r"\s*::\s*", "::", " ".join(name.split()))
        head, arguments = split_template(text)
        if re.fullmatch(_QUALIFIED, head) and all(map(is_plain_code, arguments or ())):
            return text.removeprefix("::")
    raise CompileError(f"{brief(name)} is not the name of a {what}, such as 'k', 'ns::k' or 'k<float, 2>'.")


def is_plain_code(text: str) -> bool:
    """Whether `text` is a list of types or expressions that stays inside the brackets put around it."""
    if not _INNER.fullmatch(text) or any(digraph in text for digraph in ("<%", "%>", "%:", "??")):
        return False
    return split_template(f"_<{text}>")[1] is not None


def split_template(text: str) -> tuple[str, list[str] | None]:
    """`a<b, c<d>>` as `("a", ["b", "c<d>"])`. Anything else comes back whole, with None."""
    head, bracket, rest = text.partition("<")
    expected, arguments, start = [">"], [], 0
    for position, character in enumerate(rest if bracket else ""):
        # Within parentheses, angle brackets may be operators.
        if character in "<>" and expected[-1] != ">":
            continue
        if character in _CLOSERS:
            expected.append(_CLOSERS[character])
        elif character in _CLOSERS.values() and character != expected.pop():
            break
        if not expected or (character == "," and len(expected) == 1):
            arguments.append(rest[start:position].strip())
            start = position + 1
        if not expected:
            if start == len(rest):
                return head.strip(), [] if arguments == [""] else arguments
            break
    return text, None


def source_name(symbol: str) -> str | None:
    """How C++ names a function or variable. None for a template's instance or a function's static."""
    if not symbol.startswith("_Z"):
        return symbol if re.fullmatch(_QUALIFIED, symbol) else None
    nested = symbol.startswith("_ZN")
    parts, rest = _leading_names(symbol[2 + nested :], nested)
    if not parts or rest.startswith(b"I") or (nested and not rest.startswith(b"E")):
        return None
    return "::".join(parts)


def variable_name(symbol: str) -> str | None:
    """A name for one of the user's variables. None for the compiler's own and those of CUDA's libraries."""
    if symbol.startswith("_ZN4cuda"):  # NVRTC 13.0 emits over a thousand of CCCL's constants.
        return None
    start = re.match(r"_ZZ*(N[KVRO]*)?", symbol)
    parts = _leading_names(symbol[start.end() :], bool(start[1]))[0] if start else [source_name(symbol) or ""]
    if not parts or not parts[0] or re.fullmatch(_NOT_THE_USERS, parts[0]):
        return None
    return source_name(symbol) or re.sub(_UNNAMED, "", for_display(demangle(symbol) or symbol))


def is_local_to(variable: str, function: str) -> bool:
    """Whether the symbol `variable` is a static inside the symbol `function`."""
    encoded = function[2:] if function.startswith("_Z") else f"{len(function.encode())}{function}"
    return variable.startswith(f"_ZZ{encoded}E")


def _leading_names(mangled: str, nested: bool) -> tuple[list[str], bytes]:
    """The named scopes and the name that `mangled` starts with, and what follows them."""
    rest, parts = mangled.encode(errors="surrogateescape"), list[str]()
    while (nested or not parts) and (found := re.match(rb"L?(\d+)", rest)):
        end = found.end() + int(found[1])
        parts.append(rest[found.end() : end].decode(errors="replace"))
        rest = rest[end:]
    return [part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_"))], rest


@functools.cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


def demangle(symbol: str) -> str | None:
    """The symbol as C++, without CCCL's inline namespaces. None if it is beyond the demangler."""
    function = _runtime()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode()
    _runtime().free(ctypes.c_void_p(address))
    text = re.sub(r"(?<=::)(__\d+|__version_bump_ver\d+_|THRUST_\w+_NS|_V_\w+)::", "", text)
    return re.sub(r"(?<=>) (?=>)", "", text)


def for_display(text: str) -> str:
    """A demangled type as people write it: `const float*` for `float const*`, `16` for `16ul`."""
    text = re.sub(r"\b(\d+)[ul]+\b", r"\1", text).replace("18446744073709551615", "dynamic_extent")
    found = re.fullmatch(r"([^*&]+?) (const|volatile|const volatile)((?:[*&].*)?)", text)
    return f"{found[2]} {found[1]}{found[3]}" if found else text
