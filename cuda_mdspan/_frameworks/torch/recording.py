"""Turns a launch into calls of the operators, for whatever is tracing to record."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import is_fake
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.traceback import get_current_meta

from cuda_mdspan._frameworks.arrays import Torch
from cuda_mdspan._frameworks.results import output
from cuda_mdspan._frameworks.torch import calls, operators
from cuda_mdspan._frameworks.torch.arguments import NumPyScalar, open_argument
from cuda_mdspan._frameworks.torch.checking import Checked
from cuda_mdspan._frameworks.torch.graph_inputs import Untraceable
from cuda_mdspan._launch.native import TunerBase
from cuda_mdspan._messages.values import type_name
from cuda_mdspan._model import trees
from cuda_mdspan._model.errors import ArgumentError, LaunchError
from cuda_mdspan._producers import libraries

#: The operators of torch whose subgraphs cannot hold a fence.
_WITHOUT_EFFECTS = {"cond", "while_loop", "scan", "map_impl", "invoke_subgraph"}


@_disable_dynamo
def take_over(kernel: Any, configuration: tuple[Any, ...], stream: object, args: tuple[object, ...]) -> Any:
    """Record a call that the native path has handed over, or refuse a tracer that would lose it."""
    if libraries.is_jit_tracing():
        raise ArgumentError(
            f"{kernel.name}(): torch.jit.trace would leave this launch out.\n"
            "Use torch.export or torch.compile, or launch it in the forward of a torch.autograd.Function."
        )
    if torch._C._are_functorch_transforms_active():
        raise _in_transform(kernel)
    return launch(kernel, configuration, stream, args, {})


@_disable_dynamo
def launch(kernel: Any, configuration: Any, stream: object, args: Any, keywords: Any) -> Any:
    """Record the launch if torch is tracing, and otherwise make it."""
    values: list[Any] = []
    form = trees.flatten((configuration, args, keywords), values, open_argument)
    tensors = [each for each in values if isinstance(each, torch.Tensor)]
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, tensors)):
        raise _in_transform(kernel)
    if not libraries.is_tracing() and not any(map(is_fake, tensors)):
        configuration, args, keywords = trees.builder(form, output=_real_output)([*map(_real, values)])
        return kernel._launcher(configuration, stream)(*args, **keywords)
    try:
        kernel, args = kernel._bind(args, keywords)
        if isinstance(kernel, TunerBase):
            kernel, configuration, _ = _choose(kernel, args)._parts
        return _record(kernel, configuration, stream, args)
    except (ArgumentError, LaunchError) as error:
        raise Untraceable(str(error)) from None


def _choose(tuner: Any, args: tuple[object, ...]) -> Any:
    """Return the candidate that the graph is to hold, which is the best that is known by now."""
    return tuner.choose_traced(lambda each: Checked(each._parts[0], each._parts[1], args).trace)


def is_current(stream: object) -> bool:
    """Tell whether a stream is torch's current one. A graph runs on that, and knows of no other."""
    return stream is None or (isinstance(stream, torch.Stream) and stream == torch.cuda.current_stream())


def unpack(results: tuple[torch.Tensor, ...]) -> Any:
    return results if len(results) > 1 else results[0] if results else None


def _in_transform(kernel: Any) -> Untraceable:
    return Untraceable(
        f"{kernel.name}() cannot be launched directly under torch.vmap or another transform of torch.func.\n"
        "Launch it in a torch.autograd.Function that has the transform's rule, such as a vmap method, "
        "or give the kernel a batch axis."
    )


def _real(value: Any) -> Any:
    """Turn what stands for a value in a graph back into what an eager launch takes."""
    if isinstance(value, NumPyScalar):
        return value.tensor.numpy(force=True)[()]
    return int(value) if isinstance(value, torch.SymInt) else value


def _real_output(parts: Sequence[Any]) -> object:
    shape, dtype, fill = parts
    return output(shape, dtype=dtype, fill=fill)


def _record(kernel: Any, configuration: Any, stream: object, args: Any) -> Any:
    """Check a call, allocate its results with torch's own operators, and call ours."""
    if not is_current(stream):
        raise Untraceable(
            f"{kernel.name}(): a traced launch runs on torch's current stream, and this one is given another "
            f"{type_name(stream)}.\nPass None, or launch it outside the traced function."
        )
    checked = Checked(kernel, configuration, args)
    values = checked.values
    fills = [values[place].fill for place in checked.results.values()]
    inputs = [*checked.tensors, *(fill for fill in fills if isinstance(fill, torch.Tensor))]
    if not inputs:
        raise Untraceable(f"{kernel.name}() is given no tensor, so a graph cannot hold it.")
    detail = None if checked.trace.function.track_writes else calls.UNTRACKED
    written = {id(each): detail for each in checked.written}
    for (leaf, place), fill in zip(checked.results.items(), fills, strict=True):
        values[place] = _fill(checked.allocate(leaf, inputs[0].device), fill)
        written[id(values[place])] = calls.UNINITIALISED if fill is None else None
    _call(kernel, checked, written, inputs[0].device)
    return unpack(tuple(values[place] for place in checked.results.values()))


def _fill(result: torch.Tensor, fill: Any) -> torch.Tensor:
    if isinstance(fill, (torch.Tensor, torch.SymFloat, NumPyScalar)):
        result.copy_(_as_tensor(fill))  # Through this copy, a fill that needs a gradient is an argument too.
    elif fill is not None:
        Torch(result.device).fill(result, fill)
    return result


def _as_tensor(value: Any) -> Any:
    """Put a number into a tensor. A float stays a variable only where it meets one in arithmetic."""
    if isinstance(value, torch.SymFloat):
        return torch.ones((), dtype=torch.float64, device="cpu") * value  # type: ignore[operator]
    return value.tensor if isinstance(value, NumPyScalar) else value


def _call(kernel: Any, checked: Checked, details: dict[int, Any], device: torch.device) -> None:
    """Sort the values into the operator's lists, and call it. `details` has the written tensors, by `id`."""
    written, read, integers, high_parts, scalars, sources = (list[Any]() for _ in range(6))
    places: dict[int, int] = {}
    for index, value in enumerate(checked.values):
        if isinstance(value, torch.Tensor) and places.setdefault(id(value), index) < index:
            sources.append(("same", places[id(value)]))
        elif isinstance(value, torch.Tensor):
            (written if id(value) in details else read).append(value)
            sources.append(("written" if id(value) in details else "read", details.get(id(value))))
        elif index in checked.wide:
            integers.append(value % calls.WIDE_UNIT)
            high_parts.append(value // calls.WIDE_UNIT)
            sources.append(("integer", calls.WIDE))
        elif isinstance(value, torch.SymInt):
            integers.append(value)
            sources.append(("integer", None))
        elif isinstance(value, (torch.SymFloat, NumPyScalar)):
            scalars.append(_as_tensor(value))
            sources.append(("numpy" if isinstance(value, NumPyScalar) else "float", None))
        elif (constant := calls.encode_constant(value)) is not NotImplemented:
            sources.append(("constant", constant))
        else:
            raise Untraceable(
                f"{kernel.name}() is given a {type_name(value)}, which a graph of torch cannot hold.\n"
                "Pass tensors and numbers, or launch it outside the traced function."
            )
    checks_bounds = (module := kernel._module()) is not None and module._description.settings.check_bounds
    is_uncaptured = checks_bounds or any(each.device.type == "cpu" for each in (*written, *read, *scalars))
    # Its arguments do not show all its effects.
    is_fenced = not written or module is None or module._may_write_variables()
    if is_fenced:
        written.append(_fence(kernel, [], device))
        sources.append(("written", calls.UNINITIALISED))
    launch = operators.launch_uncaptured if is_uncaptured else operators.launch
    is_static = all(
        isinstance(size, int) for each in (*written, *read) for size in (*each.shape, *each.stride())
    )
    call = calls.encode(kernel._key, checked.form, sources, is_static)
    launch(call, written, read, integers + high_parts, scalars)
    if is_fenced:
        _fence(kernel, written[-1:], device)
    if mode := get_proxy_mode():  # A tracer folds small tensors from `torch.tensor`, and misses these writes.
        for proxy in filter(None, (get_proxy_slot(each, mode.tracer, None) for each in written)):
            proxy.constant = None


def _fence(kernel: Any, after: list[torch.Tensor], device: torch.device) -> Any:
    """Add an operator that compilers neither move nor drop, and return its token."""
    token = operators.fence(after, device)
    around = {getattr(each, "__name__", "") for _, each in get_current_meta().get("source_fn_stack", ())}
    if isinstance(token, FunctionalTensor) and around & _WITHOUT_EFFECTS:
        raise Untraceable(
            f"{kernel.name}() writes no tensor or may write a __device__ variable, and torch cannot keep "
            "such a launch in order inside cond, a loop or a nested_compile_region.\n"
            "Declare const or __constant__ the variables that kernels only read, or launch it outside."
        )
    if mode := get_proxy_mode():  # Activation checkpointing must not repeat it in the backward pass.
        for node in mode.tracer.graph.find_nodes(
            op="call_function", target=torch.ops.higher_order.with_effects
        ):
            if node.args[1] is operators.fence:
                node.meta.pop("recompute", None)
    return token
