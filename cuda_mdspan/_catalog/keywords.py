"""Template parameters by name: as keywords of a call, and as names in expressions.

A call's keywords become a name such as `k<auto, 32>`, so the rest is as if `get_kernel` had been given that.
"""

import enum
import numbers
import operator
import re
from typing import Any

import numpy as np

from cuda_mdspan._catalog.compiler import Compiler, address_of
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._messages.values import brief, type_name
from cuda_mdspan._model.elements import cxx_name, from_any_dtype
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._reflect import dwarf
from cuda_mdspan._reflect.declarations import Declaration, read_template
from cuda_mdspan._reflect.mangling import parameter_types, template_arguments
from cuda_mdspan._reflect.types import split_template

_INTEGER = re.compile(r"(?:\b(?:bool|char|short|int|long|signed|unsigned|[\w:]*(?:size|int\d+)_t)\b\s*)+")
_TYPE_WORDS = ("class", "typename")
# An enum's full name, and its enumerators.
_Enum = tuple[str, dict[str, int]]


def template_keywords(compiler: Compiler, kernel: str) -> tuple[str, ...]:
    """Name a kernel's template parameters, up to the first that may stand for several, as a pack does."""
    return _names(_declaration(compiler, kernel))


def name_with(compiler: Compiler, kernel: str, keywords: dict[str, object]) -> str:
    """Spell a kernel's name with more of its template arguments."""
    declaration, (head, given) = _declaration(compiler, kernel), split_template(kernel)
    arguments = dict(enumerate(given or ()))
    for keyword, value in keywords.items():
        at = _names(declaration).index(keyword)
        text = _spell(compiler, declaration, at, value)
        if arguments.get(at, "auto") not in ("auto", text):
            raise ArgumentError(f"{kernel}() got {keyword}={brief(value)}, and its name gives {keyword} too.")
        arguments[at] = text
    return f"{head}<{', '.join(arguments.get(at, 'auto') for at in range(max(arguments) + 1))}>"


def template_integers(compiler: Compiler, kernel: str, symbol: str) -> dict[str, int]:
    """Read the integers among an instantiation's template arguments from its mangled name."""
    pairs = zip(template_keywords(compiler, kernel), template_arguments(symbol), strict=False)
    found = {name: re.fullmatch(r"(?:\(.*\))?(-?\d+)[ul]*", each.name) for name, each in pairs}
    return {name: int(match[1]) for name, match in found.items() if match and int(match[1]) < 2**63}


def find_enums(compiler: Compiler, kernel: str) -> None:
    """Ask now for all that a template's keywords may need of the compiler, so that a bundle holds it."""
    declaration = _declaration(compiler, kernel)
    for kind in declaration.template_types[: len(_names(declaration))]:
        _find_enum(compiler, declaration.scope, kind)


def _declaration(compiler: Compiler, kernel: str) -> Declaration:
    return read_template(compiler.own_text(), split_template(kernel)[0])


def _names(declaration: Declaration) -> tuple[str, ...]:
    names = (*declaration.template_parameters, None)
    return tuple(map(str, names[: names.index(None)]))


def _spell(compiler: Compiler, declaration: Declaration, at: int, value: Any) -> str:
    """Spell a template argument in C++. No text of the user's is passed on, unless the compiler listed it."""
    kind = declaration.template_types[at]
    if kind in _TYPE_WORDS:
        text, needs = _spell_type(value), "a dtype of NumPy or torch that is a number"
    elif _INTEGER.fullmatch(kind):
        text, needs = _spell_integer(value), "an integer or a bool"
    elif found := _find_enum(compiler, declaration.scope, kind):
        name, (type, enumerators) = value.name if isinstance(value, enum.Enum) else value, found
        text = f"{type}::{name}" if isinstance(name, str) and name in enumerators else None
        needs = f"one of the names {', '.join(enumerators)}"
    else:
        real = repr(float(value)) if isinstance(value, float | np.floating) and np.isfinite(value) else None
        text, needs = _spell_integer(value) or real or _spell_type(value), "a number, a bool or a dtype"
    if text is None:
        name = declaration.template_parameters[at]
        raise ArgumentError(
            f"{declaration.name}(): the template parameter {name} is declared {kind} {name}, "
            f"which needs {needs}, not {brief(value)}."
        )
    return text


def _spell_integer(value: Any) -> str | None:
    if isinstance(value, bool | np.bool_):
        return str(bool(value)).lower()
    if not isinstance(value, numbers.Integral) and type_name(value) != "torch.SymInt":
        return None
    number = operator.index(value)  # This ties a graph that torch is tracing to the value.
    return f"{number}{'ull' * (number >= 2**63)}" if -(2**63) < number < 2**64 else None


def _spell_type(value: object) -> str | None:
    is_dtype = isinstance(value, type | np.dtype | str) or type_name(value) == "torch.dtype"
    element = from_any_dtype(value) if is_dtype else None
    # A string must be the dtype's full name, since "float" and "int" are wider to NumPy than to C++.
    return None if not element or (isinstance(value, str) and value != str(element)) else cxx_name(element)


def _find_enum(compiler: Compiler, scope: str, kind: str) -> _Enum | None:
    """Describe the type that is called `kind` in a namespace, if it is an enum."""
    if kind in (*_TYPE_WORDS, "auto", "float", "double") or _INTEGER.fullmatch(kind):
        return None
    with no_fork(), compiler.lock:
        return compiler.keep(("enum", scope, kind), lambda: _ask_enum(compiler, scope, kind))


def _ask_enum(compiler: Compiler, scope: str, kind: str) -> _Enum | None:
    code, address = f"__global__ void cuda_mdspan_enum({kind} value) {{}}", "cuda_mdspan_enum"
    if scope:
        code, address = f"namespace {scope} {{ {code} }}", f"{scope}::{address}"
    try:
        compiled = compiler.compile([address_of(address)], f"{code}\n", debug=True)
    except Rejected:  # It may be a concept.
        return None
    symbol = compiled.symbols[address_of(address)]
    function = dwarf.Unit(compiled.code).find(symbol)
    for parameter in function.children(dwarf.Tag.PARAMETER) if function else ():
        if enumerators := dwarf.read_enumerators(parameter.type):
            return parameter_types(symbol)[0].spell().replace("(anonymous namespace)::", ""), enumerators
    return None
