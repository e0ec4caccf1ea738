"""Arithmetic on extents, such as "cdiv(n-p+1, 256)". `_launch/call/expressions.pxi` evaluates it.

An expression is held as the text that `spell` gives, so it is plain data, and a name is the simplest one.
"""

import ast
import functools
import re
from collections.abc import Iterator
from typing import TypeAlias, TypeGuard

#: The most names and numbers in one expression. It is the size of the stack in `evaluate` too.
MAX_OPERANDS = 32
#: An operator's place here is its code in the launch path, and for the first four in `detail/axis.cuh`.
OPERATORS = ("+", "-", "*", "/", "cdiv")

#: A number, a name, or an operator with its two operands.
Expression: TypeAlias = int | str | tuple[str, "Expression", "Expression"]

_WORD = re.compile(r"[^\s+\-*/(),]+")
_BY_NODE = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/"}
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2}
_LONGEST = 2048


class Malformed(Exception):
    """Says what is wrong with a text, in words that can follow "which"."""


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len("".join(text.split())) > _LONGEST:
        raise Malformed(f"is longer than {_LONGEST} characters")
    words: list[str] = []

    def hide(word: re.Match[str]) -> str:
        """Keep a word from Python, to which `in` and `lambda` are no names."""
        words.append(word[0])
        return f"w{len(words) - 1}"

    def read(node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=hidden):
                return _read_word(words[int(hidden[1:])])
            case ast.BinOp(left, op, right) if type(op) in _BY_NODE:
                return _BY_NODE[type(op)], read(left), read(right)
            case ast.Call(ast.Name(id=hidden), [left, right], []) if words[int(hidden[1:])] == "cdiv":
                return "cdiv", read(left), read(right)
        raise Malformed("is no expression")

    code = _WORD.sub(hide, " ".join(text.split()))
    calls = len(re.findall(r"\d ?\(", code))
    if len(words) - calls > MAX_OPERANDS:
        raise Malformed(f"has more than {MAX_OPERANDS} names and numbers")
    try:
        return read(ast.parse(code, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise Malformed("is no expression") from None


def _read_word(word: str) -> int | str:
    if word.isidentifier() and word != "_":
        return word
    if not word.isdecimal():
        raise Malformed("is no expression")
    if int(word) >= 2**63:
        raise Malformed("has a number that does not fit 64 bits")
    return int(word)


def spell(expression: Expression, binding: int = 0) -> str:
    """Spell it with no space outside parentheses, so that it can stand in a shape."""
    if not isinstance(expression, tuple):
        return str(expression)
    operator, left, right = expression
    if operator == "cdiv":
        return f"cdiv({spell(left)}, {spell(right)})"
    own = _BINDING[operator]
    text = f"{spell(left, own)}{operator}{spell(right, own + 1)}"
    return f"({text})" if own < binding else text


def read_extent(text: str) -> int | str:
    """Read a number as an int, and anything else as the text by which it is held."""
    return expression if isinstance(expression := parse(text), int) else spell(expression)


def split_shape(text: str) -> list[str]:
    """Split a shape at the spaces and commas that are outside parentheses."""
    axes, depth = [""], 0
    for part in re.split(r"([\s,]+)", text):
        depth += part.count("(") - part.count(")")
        if not depth and re.match(r"[\s,]", part):
            axes.append("")
        else:
            axes[-1] += part
    return [each for each in axes if each]


def is_computed(axis: object) -> TypeGuard[str]:
    """Tell whether an entry of a shape is an expression that is more than a name."""
    return isinstance(axis, str) and not axis.isidentifier() and not axis.startswith("...")


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, tuple):
        yield from names_in(expression[1])
        yield from names_in(expression[2])
    elif isinstance(expression, str):
        yield expression
