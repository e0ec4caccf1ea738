"""Guesses the names of a source's plain kernels, so that its first compile can also describe them.

A guess only chooses what the compiler is asked. One that is wrong or missing costs another compile.
"""

import re
from collections import Counter

_NOT_CODE = re.compile(
    r'//.*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|^[ \t]*#(?:.*\\\n)*.*', re.M
)
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*$")
_FUNCTION = re.compile(r"\b(?!__)([^\W\d]\w*)\s*\(")


def guess_kernels(text: str) -> list[str]:
    definitions, templates = _definitions(text)
    return [name for name, count in definitions.items() if count == 1 and name not in templates]


def seems_overloaded(text: str, name: str) -> bool:
    return _definitions(text)[0][name] > 1


def _definitions(text: str) -> tuple[Counter[str], set[str]]:
    """How often each kernel is defined, and which are templates."""
    scopes: list[str] = []
    definitions: Counter[str] = Counter()
    templates = set()
    for head, mark in re.findall(r"([^;{}]*)([;{}]|$)", _NOT_CODE.sub(" ", text)):
        if mark == "}":
            del scopes[-1:]
        if mark != "{":
            continue
        if "__global__" in head and (function := _FUNCTION.search(head.partition("__global__")[2])):
            name = "".join(scopes) + function[1]
            definitions[name] += 1
            if re.search(r"\btemplate\b", head):
                templates.add(name)
        namespace = _NAMESPACE.search(head)
        scopes.append(f"{namespace[1]}::" if namespace else "")
    return definitions, templates
