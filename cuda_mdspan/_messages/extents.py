"""The wording for an expression that is malformed, or has no value in a call."""

from collections.abc import Sequence

from cuda_mdspan._model.expressions import MAX_OPERANDS

GRAMMAR = f"An expression has + - * /, parentheses, cdiv(a, b), and up to {MAX_OPERANDS} names and integers."
SHAPE = f"Spaces outside parentheses separate axes, as in 'h-p+1 (w + 1)/2'. {GRAMMAR}"

_TO_CHECK = "Check those arguments."
_FAULTS = {
    "negative": ("is {0}, and cannot be negative", _TO_CHECK),
    "zero": ("divides by zero", _TO_CHECK),
    "overflow": ("overflows 64 bits", _TO_CHECK),
    "undetermined": (
        "has no value, since nothing determines {0}",
        "A name gets its value from an integer parameter, or from an axis that is just that name in "
        "cuda_mdspan::shaped or get_kernel(shapes=...). This call's extents are: {1}.",
    ),
}


def spell_values(values: Sequence[tuple[str, int, str]]) -> str:
    """Spell each name with its value and its source, to follow a statement about the expression."""
    spelled = " and ".join(f"{name} = {value} from {source}" for name, value, source in values)
    return spelled and f", where {spelled}"


def no_value(expression: str, values: str, fault: str, detail: object, names: list[str]) -> tuple[str, str]:
    """Say what is wrong with an expression, and the way out."""
    wrong, fix = (text.format(detail, ", ".join(names) or "none") for text in _FAULTS[fault])
    return f"{expression}, which {wrong}{values}", fix
