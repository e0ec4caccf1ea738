"""Element types: the one vocabulary that C++ types, NumPy dtypes and DLPack types all map to."""

import enum
import functools
from typing import Any, NamedTuple

import numpy as np


class Kind(enum.IntEnum):
    """Below 100 these are DLPack's type codes."""

    INT = 0
    UINT = 1
    FLOAT = 2
    BFLOAT = 4
    COMPLEX = 5
    BOOL = 6
    FP8_E4M3 = 10
    FP8_E5M2 = 12
    FP8_E8M0 = 14
    FP4X2_E2M1 = 17  #: Two numbers in one byte.
    RECORD = 100  #: A struct, a vector type or a structured dtype.
    BYTE = 101  #: Plain `char`, a Buffer's bytes or an address, which match an integer of either sign.
    OPAQUE = 102  #: `void`, or data of a type that no kernel can name.


class Element(NamedTuple):
    """A type by kind and size in bytes. A record of like numbers, such as `float3`, has lanes."""

    kind: Kind
    size: int
    lane_kind: Kind = Kind.OPAQUE
    lanes: int = 0

    @property
    def lane(self) -> "Element":
        return Element(self.lane_kind, self.size // self.lanes)

    def times(self, lanes: int) -> "Element":
        return Element(Kind.RECORD, self.size * lanes, self.kind, lanes)

    def __str__(self) -> str:
        if self.kind is Kind.RECORD:
            return f"{self.lanes} x {self.lane}" if self.lanes else f"{self.size}-byte records"
        if self.kind is Kind.BYTE:
            return f"int{8 * self.size} or uint{8 * self.size}"
        if self.kind is Kind.OPAQUE:
            return f"{self.size}-byte items of an unsupported type"
        return _DTYPE_NAMES.get(self, f"{self.kind.name.lower()}{8 * self.size}")


_DTYPE_NAMES = {
    Element(Kind.BOOL, 1): "bool",
    Element(Kind.BFLOAT, 2): "bfloat16",
    Element(Kind.FP8_E4M3, 1): "float8_e4m3fn",
    Element(Kind.FP8_E5M2, 1): "float8_e5m2",
    Element(Kind.FP8_E8M0, 1): "float8_e8m0fnu",
    Element(Kind.FP4X2_E2M1, 1): "float4_e2m1fn_x2",
}
_NAMED_DTYPES = {name: element for element, name in _DTYPE_NAMES.items()}
_NUMPY_KINDS = {"i": Kind.INT, "u": Kind.UINT, "f": Kind.FLOAT, "c": Kind.COMPLEX}

#: How C++ spells each number type, as the demangler does. The first spelling of an element is preferred.
CXX_NUMBERS = {
    "bool": Element(Kind.BOOL, 1),
    "char": Element(Kind.BYTE, 1),
    "signed char": Element(Kind.INT, 1),
    "short": Element(Kind.INT, 2),
    "int": Element(Kind.INT, 4),
    "long long": Element(Kind.INT, 8),
    "long": Element(Kind.INT, 8),
    "__int128": Element(Kind.INT, 16),
    "unsigned char": Element(Kind.UINT, 1),
    "unsigned short": Element(Kind.UINT, 2),
    "unsigned int": Element(Kind.UINT, 4),
    "unsigned long long": Element(Kind.UINT, 8),
    "unsigned long": Element(Kind.UINT, 8),
    "unsigned __int128": Element(Kind.UINT, 16),
    "char8_t": Element(Kind.UINT, 1),
    "char16_t": Element(Kind.UINT, 2),
    "char32_t": Element(Kind.UINT, 4),
    "wchar_t": Element(Kind.INT, 4),
    "__half": Element(Kind.FLOAT, 2),
    "float": Element(Kind.FLOAT, 4),
    "double": Element(Kind.FLOAT, 8),
    "__nv_bfloat16": Element(Kind.BFLOAT, 2),
    "__nv_fp8_e4m3": Element(Kind.FP8_E4M3, 1),
    "__nv_fp8_e5m2": Element(Kind.FP8_E5M2, 1),
    "__nv_fp8_e8m0": Element(Kind.FP8_E8M0, 1),
    "__nv_fp4x2_e2m1": Element(Kind.FP4X2_E2M1, 1),
    "cuda::std::complex<__half>": Element(Kind.COMPLEX, 4),
    "cuda::std::complex<float>": Element(Kind.COMPLEX, 8),
    "cuda::std::complex<double>": Element(Kind.COMPLEX, 16),
    "thrust::complex<float>": Element(Kind.COMPLEX, 8),
    "thrust::complex<double>": Element(Kind.COMPLEX, 16),
    "std::complex<float>": Element(Kind.COMPLEX, 8),
    "std::complex<double>": Element(Kind.COMPLEX, 16),
}
_VECTOR_LANES = {
    **{name: name for name in ("short", "int", "long", "float", "double", "__half", "__nv_bfloat16")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "char": "signed char",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
#: CUDA's vector types.
VECTORS = {"dim3": CXX_NUMBERS["unsigned int"].times(3)} | {
    f"{stem}{lanes}{alignment}": CXX_NUMBERS[lane].times(lanes)
    for stem, lane in _VECTOR_LANES.items()
    for lanes in (1, 2, 3, 4)
    for alignment in ("", "_16a", "_32a")
}
_BY_TORCH_NAME = {f"torch.{element}": element for element in CXX_NUMBERS.values()}


def cxx_name(element: Element) -> str | None:
    """The C++ type for an element, if it is a number."""
    return next((name for name, known in CXX_NUMBERS.items() if known == element), None)


def is_native(dtype: np.dtype[Any]) -> bool:
    """Like `dtype.isnative`, which does not look into subarrays."""
    if dtype.names:
        return all(is_native(dtype[name]) for name in dtype.names)
    return dtype.base.isnative if dtype.base.names is None else is_native(dtype.base)


@functools.lru_cache(maxsize=256)
def from_dtype(dtype: np.dtype[Any]) -> Element:
    """The element of a native-order dtype that holds no Python objects."""
    if dtype.names:
        return _from_fields(dtype)
    if dtype.name in _NAMED_DTYPES:
        return _NAMED_DTYPES[dtype.name]
    # Extension dtypes borrow NumPy's kind letters, and a long double is no IEEE type of its size.
    if dtype.kind in _NUMPY_KINDS and dtype.type.__module__ == "numpy" and dtype.char not in "gG":
        return Element(_NUMPY_KINDS[dtype.kind], dtype.itemsize)
    return Element(Kind.OPAQUE, dtype.itemsize)


def from_any_dtype(dtype: Any) -> Element | None:
    """The element of a dtype of torch, or of what NumPy takes for one. None for anything else."""
    if type(dtype).__module__ == "torch" and type(dtype).__name__ == "dtype":
        return _BY_TORCH_NAME.get(str(dtype), Element(Kind.OPAQUE, dtype.itemsize))
    try:
        return from_dtype(np.dtype(dtype))
    except (TypeError, ValueError):
        return None


def _from_fields(dtype: np.dtype[Any]) -> Element:
    assert dtype.names is not None
    assert dtype.fields is not None
    first = dtype[0].base
    end = 0
    for name in dtype.names:
        field, offset = dtype.fields[name][:2]
        if field.base != first or offset != end:
            return Element(Kind.RECORD, dtype.itemsize)
        end += field.itemsize
    if end != dtype.itemsize or first.names or not 0 < end < 2**16:
        return Element(Kind.RECORD, dtype.itemsize)
    return from_dtype(first).times(end // first.itemsize)


def to_dtype(element: Element) -> np.dtype[Any]:
    """A dtype that holds this element. Records without lanes come out as raw bytes."""
    if element.lanes:
        return np.dtype((to_dtype(element.lane), (element.lanes,)))
    if element.kind is Kind.BYTE:
        return np.dtype(np.int8 if element.size == 1 else np.uintp)
    if element.kind in (Kind.RECORD, Kind.OPAQUE):
        return np.dtype((np.void, element.size))
    try:
        return np.dtype(str(element))
    except (TypeError, ValueError):  # NumPy knows bfloat16 and the fp8 types only from ml_dtypes.
        return np.dtype((np.void, element.size))
