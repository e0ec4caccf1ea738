"""A C++ type as a value, parsed from the demangler's spelling."""

from typing import NamedTuple

POINTER, REFERENCE, ARRAY = "*", "&", "[]"
DYNAMIC_EXTENT = 2**64 - 1

_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}


class Type(NamedTuple):
    """A type or a template argument. What has none of these forms, such as a function type, is all `name`.

    A POINTER or a REFERENCE has its target as its one argument, and an ARRAY has its element and extent.
    """

    name: str
    arguments: tuple["Type", ...] = ()
    cv: tuple[str, ...] = ()

    @property
    def number(self) -> int | None:
        digits = self.name.rstrip("ul")
        return int(digits) if digits.removeprefix("-").isdecimal() else None

    @property
    def is_pointer(self) -> bool:
        return self.name == POINTER or ("(*)" in self.name and self.name.endswith((")", "]", "noexcept")))

    def spell(self, *, exactly: bool = True) -> str:
        """As C++. People would rather read `16` and `dynamic_extent` than the exact `16ul` and its kin."""
        if not exactly and self.number is not None:
            return "dynamic_extent" if self.number == DYNAMIC_EXTENT else str(self.number)
        parts = [each.spell(exactly=exactly) for each in self.arguments]
        if self.name in (POINTER, REFERENCE):
            return " ".join([parts[0] + self.name, *self.cv])
        if self.name == ARRAY:
            return f"{parts[0]} [{parts[1]}]"
        return " ".join([*self.cv, f"{self.name}<{', '.join(parts)}>" if parts else self.name])

    def __str__(self) -> str:
        return self.spell(exactly=False)


def parse(text: str) -> Type:
    rest, _, last = text.rpartition(" ")
    if last in ("const", "volatile") and not rest.endswith(")"):
        inner = parse(rest)
        return inner._replace(cv=(*inner.cv, last))
    if text.endswith((POINTER, REFERENCE)):
        return Type(text[-1], (parse(text[:-1]),))
    if last.startswith("[") and last[1:-1].isdecimal() and not rest.endswith(")"):
        return Type(ARRAY, (parse(rest), Type(last[1:-1])))
    name, arguments = split_template(text)
    return Type(name, tuple(map(parse, arguments))) if arguments else Type(text)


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
