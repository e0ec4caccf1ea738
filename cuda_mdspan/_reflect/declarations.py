"""What the source's text shows of its kernels, for when the compiler cannot yet be asked.

The names of plain kernels let the first compile describe them too, and a wrong one only costs another
compile. The names in a template's declaration serve until it is instantiated.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from cuda_mdspan._reflect.types import split_template

_NOT_CODE = re.compile(
    r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|^[ \t]*#(?:.*\\\n)*.*', re.M
)
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*$")
_FUNCTION = re.compile(r"\b(?!__)([^\W\d]\w*)\s*\(")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.M)
# A type, and then a name that is not the last part of a qualified one.
_DECLARATOR = re.compile(r"(.*[\w>*&)].*?)(?<![\w:])([^\W\d]\w*)(?:\s*\[[^\]]*\])*\s*", re.S)
_QUALIFIERS = re.compile(r"\b(?:const|volatile|struct|enum|union|__\w+__|__restrict)\b|\[\[.*?\]\]")
_TYPE_WORDS = ("int", "long", "short", "char", "double", "signed", "unsigned", "class", "typename")

Names = tuple[str | None, ...]


class Declaration(NamedTuple):
    """The names that a template gives. Each is None where there is none, or where a macro may hide it."""

    template_parameters: Names = ()
    parameters: Names = ()
    #: What stands before each template parameter's name, such as "class" or "int".
    template_types: tuple[str, ...] = ()
    #: How many template parameters come before the last ones, which all have defaults.
    required: int | None = None
    name: str = ""

    @property
    def scope(self) -> str:
        return self.name.rpartition("::")[0]


class _Definition(NamedTuple):
    name: str
    is_template: bool
    before: str  #: the text before the kernel's name
    after: str  #: the text after the parenthesis that follows it


def guess_kernels(text: str) -> list[str]:
    """The plain kernels that seem to be defined, each once."""
    definitions = list(_definitions(text))
    counts = Counter(each.name for each in definitions)
    return [each.name for each in definitions if counts[each.name] == 1 and not each.is_template]


def guess_templates(text: str) -> list[str]:
    return [*dict.fromkeys(each.name for each in _definitions(text) if each.is_template)]


def seems_overloaded(text: str, name: str) -> bool:
    return sum(each.name == name for each in _definitions(text)) > 1


def read_template(text: str, name: str) -> Declaration:
    """Nothing is known of a template that is not defined exactly once."""
    templates = [each for each in _definitions(text) if each.is_template]
    found = [each for each in templates if each.name == name]
    # An inline namespace or a using-directive lets a name leave out its scope.
    found = found or [each for each in templates if each.name.endswith(f"::{name}")]
    if len(found) != 1:
        return Declaration()
    macros = set(_MACRO.findall(text))
    template = re.split(r"\btemplate\s*<", found[0].before, maxsplit=1)[-1]
    parameters = tuple(name for _, name in _declared(_split(found[0].after, ")"), macros))
    if "#" in template:  # A condition may move a parameter to another position.
        return Declaration(parameters=parameters)
    listed = _split(template, ">")
    types, names = zip(*_declared(listed, macros), strict=True) if listed else ((), ())
    required = max((at + 1 for at, each in enumerate(listed) if "=" not in each), default=0)
    return Declaration(names, parameters, types, required if all(names) else None, found[0].name)


def _definitions(text: str) -> Iterator[_Definition]:
    scopes: list[str] = []
    code = _NOT_CODE.sub(lambda found: " # " if found[0].lstrip()[0] == "#" else " ", text)
    for head, mark in re.findall(r"([^;{}]*)([;{}]|$)", code):
        if mark == "}":
            del scopes[-1:]
        if mark != "{":
            continue
        if (start := head.find("__global__")) >= 0 and (function := _FUNCTION.search(head, start)):
            before, after = head[: function.start()], head[function.end() :]
            yield _Definition(
                "".join(scopes) + function[1], bool(re.search(r"\btemplate\b", before)), before, after
            )
        namespace = _NAMESPACE.search(head.replace("#", ""))
        scopes.append(f"{namespace[1]}::" if namespace else "")


def _split(text: str, closer: str) -> list[str]:
    """Split the list that `text` starts with."""
    text = text.replace("#", "")
    lists = (split_template(f"_<{text[:at]}>")[1] for at, letter in enumerate(text) if letter == closer)
    return next((each for each in lists if each is not None), [])


def _declared(listed: list[str], macros: set[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each parameter's type and name."""
    for declared in listed:
        found = _DECLARATOR.fullmatch(
            _QUALIFIERS.sub(" ", re.sub(r"::\s*", "::", declared.partition("=")[0]))
        )
        is_name = found and found[2] not in macros and found[2] not in _TYPE_WORDS and "..." not in found[1]
        yield (" ".join(found[1].split()), found[2]) if found and is_name else ("", None)
