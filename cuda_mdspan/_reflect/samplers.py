"""`cuda_mdspan::sampler`: the parameter that its type makes, and the type that suits a texture."""

from cuda_mdspan._model.elements import CXX_NUMBERS, VECTORS, Element, cxx_name
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import Field, Form, Layout, Mapping, Parameter
from cuda_mdspan._model.textures import CHANNELS, LANES, MAX_EXTENTS
from cuda_mdspan._model.traits import Traits
from cuda_mdspan._reflect.types import ARRAY, Type

SAMPLER = "cuda_mdspan::sampler"

# The types that a sampler's elements can have, by their spelling. CUDA has no name for four halves.
_ELEMENTS = {name: element for name, element in CXX_NUMBERS.items() if element in LANES} | {
    name.replace("__half4", "__half [4]"): element
    for name, element in VECTORS.items()
    if element.lane in LANES and name.endswith(tuple(map(str, CHANNELS)))
}


def to_sampler(subject: str, declared: Type, size: int) -> Parameter:
    held, rank = declared.arguments[0], declared.arguments[1].number
    element = _ELEMENTS.get(str(held).removeprefix("const "))
    if element is None or rank not in MAX_EXTENTS:
        raise CompileError(
            f"{subject} is {declared}, but a texture has rank 1 to 3, and holds 1, 2 or 4 of float, __half "
            "or an integer type of up to 32 bits."
        )
    unstored = (Field(),) * rank
    mapping = Mapping(
        Layout.RIGHT, (None,) * rank, "int", 2**31 - 1, True, Field(0, 8), unstored, unstored, Field()
    )
    return Parameter(str(declared), size, Form.SAMPLER, element, str(held), mapping=mapping)


def sampler_arguments(traits: Traits, held: Type | None, rank: int | None) -> tuple[str | None, int]:
    """T and Rank for a texture. Whichever of them the kernel has fixed says whether it has channels."""
    has_channels = traits.has_channels
    if rank is not None:
        has_channels = rank < traits.rank
    elif held is not None:
        has_channels = held.name == ARRAY or held.name not in CXX_NUMBERS
    element: Element = traits.element
    found = traits.rank - bool(element.lanes and has_channels)
    if element.lanes > 1 and has_channels:
        return next((name for name, each in _ELEMENTS.items() if each == element), None), found
    return cxx_name(element.lane if element.lanes else element), found
