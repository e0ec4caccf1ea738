"""The operators that traced graphs call. They serve every kernel, which a string argument names."""

import ast
import ctypes
import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from torch._library.effects import EffectType

from cuda_mdspan._frameworks.torch import keys, trees
from cuda_mdspan._launch.native import LeftOut
from cuda_mdspan._launch.read.libraries import no_gradient
from cuda_mdspan._model.pickling import VERSION, check_version
from cuda_mdspan._model.records import from_ctypes

_TENSORS = "str call, Tensor(a!)[] written, Tensor[] read"
_NUMBERS = "SymInt[] integers, Tensor[] scalars"
_library = torch.library.Library("cuda_mdspan", "DEF")  # type: ignore[no-untyped-call]


class NumPyScalar:
    """A NumPy scalar whose value a graph holds in a tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def encode_constant(value: Any) -> Any:
    """As JSON, or NotImplemented for a value that means nothing to a saved graph."""
    is_ctypes = isinstance(value, (ctypes._SimpleCData, ctypes.Structure, ctypes.Array))
    if is_ctypes and (value := from_ctypes(value)) is None:
        return NotImplemented
    if isinstance(value, np.generic):
        is_record = isinstance(value, np.void)
        descr = dtype_to_descr(value.dtype) if is_record else value.dtype.name
        return ["numpy", repr(descr), value.tobytes().hex()]
    if isinstance(value, complex):
        return ["complex", value.real, value.imag]
    if isinstance(value, LeftOut):
        return ["left out"]
    return value if value is None or isinstance(value, (int, float, str)) else NotImplemented


def _decode_constant(value: Any) -> Any:
    match value:
        case ["numpy", descr, data]:
            return np.frombuffer(bytes.fromhex(data), descr_to_dtype(ast.literal_eval(descr)))[0]
        case ["complex", real, imaginary]:
            return complex(real, imaginary)
        case ["left out"]:
            return LeftOut()
    return value


def encode_call(key: str, form: Any, sources: Sequence[tuple[str, Any]]) -> str:
    """`form` is that of (configuration, args). A source is a place in one of the lists, or a constant."""
    return json.dumps([VERSION, key, form, sources], separators=(",", ":"))


@functools.lru_cache(maxsize=4096)
def _decode_call(text: str) -> Callable[..., None]:
    version, key, (_, _, (configuration_form, args_form)), sources = json.loads(text)
    check_version(version)
    kernel = keys.find(key)
    constants = [_decode_constant(entry) for source, entry in sources if source == "constant"]
    readers = [source for source, _ in sources if source in ("float", "numpy")]
    lists = [("written",), ("read",), ("integer",), ("float", "numpy"), ("constant",)]
    order = [index for group in lists for index, (source, _) in enumerate(sources) if source in group]
    places = [
        order.index(entry if source == "same" else index) for index, (source, entry) in enumerate(sources)
    ]
    configuration, args = trees.builder(configuration_form, places), trees.builder(args_form, places)
    is_fixed = all(sources[index][0] == "constant" for index in trees.indices(configuration_form))
    fixed = (
        kernel._launcher(configuration([None] * (len(order) - len(constants)) + constants), None)
        if is_fixed
        else None
    )

    def run(written: list[Any], read: list[Any], integers: Any = (), scalars: Any = ()) -> None:
        if scalars:
            pairs = zip(readers, scalars, strict=True)
            scalars = [
                each.item() if source == "float" else each.numpy(force=True)[()] for source, each in pairs
            ]
        values = [*written, *read, *integers, *scalars, *constants]
        (fixed or kernel._launcher(configuration(values), None))(*args(values))

    return run


def _define(schema: str, real: Any, fake: Any, *tags: torch.Tag) -> Any:
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, *tags))  # type: ignore[no-untyped-call]
    _library.impl(name, real, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"cuda_mdspan::{name}", fake, lib=_library, _stacklevel=0)
    return getattr(torch.ops.cuda_mdspan, name).default


def _launch(call: str, *lists: list[Any]) -> None:
    _decode_call(call)(*lists)


def _define_launch(name: str, parameters: str, *tags: torch.Tag) -> Any:
    schema = f"{name}({parameters}) -> ()"
    operator = _define(schema, _launch, lambda *_: None, torch.Tag.needs_exact_strides, *tags)
    # Autograd does not see what a kernel writes, here as in an eager launch.
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
    return operator


launch = _define_launch("launch", f"{_TENSORS}, {_NUMBERS}")
#: For a call whose numbers are all constants. The dispatcher takes its time over a list, even an empty one.
launch_tensors = _define_launch("launch_tensors", _TENSORS)
#: For a call that reads the host's memory, which a CUDA graph would read only once.
launch_uncaptured = _define_launch("launch_uncaptured", f"{_TENSORS}, {_NUMBERS}", torch.Tag.cudagraph_unsafe)


def _new_token(after: list[torch.Tensor], device: torch.device) -> torch.Tensor:
    return torch.empty(1, dtype=torch.uint8, device=device)


#: Compilers keep these in order. A launch stays put if it writes the token of one, which the next reads.
fence = _define("fence(Tensor[] after, Device device) -> Tensor", _new_token, _new_token)
_library._register_effectful_op("cuda_mdspan::fence", EffectType.ORDERED)


def _new_result(like: torch.Tensor, inputs: list[torch.Tensor], kernel: str) -> torch.Tensor:
    return torch.empty_like(like)


def _raise(gradient: torch.Tensor, kernel: str) -> torch.Tensor:
    raise no_gradient(kernel)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.inputs, ctx.kernel = [(each.shape, each.dtype, each.device) for each in inputs[1]], inputs[2]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    # A compiler traces this with the forward pass, which must not fail for a gradient that nobody asks for.
    never = _no_gradient(gradient, ctx.kernel)
    return None, [never.to(device, dtype).expand(shape) for shape, dtype, device in ctx.inputs], None


#: An uninitialised result that depends on `inputs`, and whose backward pass raises.
result = _define(
    "result(Tensor like, Tensor[] inputs, str kernel) -> Tensor",
    _new_result,
    _new_result,
    torch.Tag.needs_exact_strides,
)
_no_gradient = _define(
    "no_gradient(Tensor gradient, str kernel) -> Tensor", _raise, lambda gradient, _: gradient.new_empty(())
)
torch.library.register_autograd(result, _backward, setup_context=_remember, lib=_library)
