"""What the compiler said about a kernel's parameters, as frozen values."""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from cuda_mdspan._model.elements import Element, Kind
from cuda_mdspan._model.pickling import VERSION, check_version

MAX_RANK = 32


class Form(enum.IntEnum):
    """How a parameter is filled. `_native/parameter.pxd` repeats the numbers."""

    MDSPAN = 0  #: An mdspan, or a span, which is its contiguous rank-1 case.
    POINTER = 1
    VALUE = 2
    UNKNOWN = 3  #: Only the size is known.


class Layout(enum.IntEnum):
    """Which strides an mdspan takes. `_native/parameter.pxd` repeats the numbers."""

    RIGHT = 0
    LEFT = 1
    STRIDE = 2
    SIGNED = 3


class Field(NamedTuple):
    """Where an integer lies among a parameter's bytes. A field of size 0 is not stored."""

    offset: int = 0
    size: int = 0


@dataclass(frozen=True)
class Mapping:
    """The shape of an mdspan type, and where its fields lie."""

    layout: Layout
    static_extents: tuple[int | None, ...]
    index_type: str
    index_max: int
    signed_strides: bool
    handle: Field
    extents: tuple[Field, ...]
    strides: tuple[Field, ...]
    #: Where this is stored, the handle is the lowest element and this leads from there to the first.
    origin: Field

    @property
    def rank(self) -> int:
        return len(self.static_extents)


@dataclass(frozen=True)
class Parameter:
    """One kernel parameter. `str()` gives its C++ type.

    For an mdspan or a pointer, `element`, `element_type`, `alignment` and `writable` describe what it
    points to. For a value they describe the value.
    """

    __module__ = "cuda_mdspan"

    type: str
    size: int
    form: Form
    element: Element
    element_type: str
    alignment: int = 1
    writable: bool = False
    needs_managed: bool = False
    mapping: Mapping | None = None

    def __str__(self) -> str:
        return self.type

    def __getstate__(self) -> dict[str, Any]:
        return {"version": VERSION, **_plain(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_version(state.pop("version", 1))
        kind, size, lane_kind, lanes = state["element"]
        state |= {"form": Form(state["form"]), "element": Element(Kind(kind), size, Kind(lane_kind), lanes)}
        if mapping := _plain(state["mapping"]):
            mapping |= {key: Field(*mapping[key]) for key in ("handle", "origin")}
            mapping |= {key: tuple(map(Field._make, mapping[key])) for key in ("extents", "strides")}
            state["mapping"] = Mapping(**mapping | {"layout": Layout(mapping["layout"])})
        vars(self).update(state)


class Signature(tuple[Parameter, ...]):
    """A kernel's parameters, in order. `str()` gives the C++ parameter list."""

    __module__ = "cuda_mdspan"
    __slots__ = ()

    def __str__(self) -> str:
        return ", ".join(parameter.type for parameter in self)

    def __repr__(self) -> str:
        return f"Signature({self})"


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping | Parameter):
        return {name: _plain(each) for name, each in vars(value).items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.value if isinstance(value, enum.Enum) else value
