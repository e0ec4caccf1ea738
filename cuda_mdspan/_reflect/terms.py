"""Reads the axes of a `shaped` from its layout. `detail/axis.cuh` packs an expression into a number."""

import re

from cuda_mdspan._model.expressions import OPERATORS, Expression, spell

_OPERATOR, _NAME, _SHORT, _LONG, _CDIV = range(5)  # `part` in axis.cuh


def read_axis(argument: str) -> str | None:
    """Read a template argument of `layout_named`. None is for '_', and for what a template leaves open."""
    if not (found := re.fullmatch(r"\((char|.*::term)\)(-?\d+)", argument)):
        return None
    code = int(found[2]) % 2**64
    if found[1] == "char":
        return None if chr(code) == "_" else chr(code)
    return spell(_unpack(code)) if code > 1 else None


def show_axis(axis: object) -> str:
    """Spell an axis as an argument of `shaped`."""
    if not isinstance(axis, str) or axis.isidentifier():
        return repr("_" if axis is None else axis)
    return re.sub(r"\b([A-Za-z])\b", r"axis<'\1'>", re.sub(r"[-+*/]", r" \g<0> ", axis))


def _unpack(code: int) -> Expression:
    def take(width: int) -> int:
        nonlocal code
        code, bits = divmod(code, 1 << width)
        return bits

    def read() -> Expression:
        part = 0
        while take(1):
            part += 1
        if part == _NAME:
            return chr(64 + take(6))
        if part in (_SHORT, _LONG):
            return take(3 if part == _SHORT else take(5))
        operator, right = "cdiv" if part == _CDIV else OPERATORS[take(2)], read()
        return operator, read(), right

    return read()
