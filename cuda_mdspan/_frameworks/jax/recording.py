"""Checks and packs a call while JAX traces it, and makes it an `Operation`."""

import functools
import hashlib
import os
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from cuda_mdspan._frameworks.jax import ordering
from cuda_mdspan._frameworks.jax.operation import Operation, apply
from cuda_mdspan._frameworks.tracing import Result, map_leaves
from cuda_mdspan._launch.native import Abstract, Function, GpuFunction, Launcher, Trace, XlaLaunch
from cuda_mdspan._messages.rules import traced_number, unusable_in_jax
from cuda_mdspan._model.elements import from_dtype, to_dtype
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.refusals import Refusal
from cuda_mdspan._model.signature import Parameter

# An address means nothing in another process, so a program that holds one must not find a launch there.
_THIS_PROCESS = os.urandom(16)
# The launches of each content. Modules of one source have the same, and each has its own variables.
_launches: dict[bytes, list[tuple[Function, bytes | None]]] = {}
_lock = threading.RLock()


class _Buffer(NamedTuple):
    """An array as XLA sees it. `operand` is what it holds before the launch, and None if that is nothing."""

    leaf: int
    operand: Any
    is_result: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Its axes, from the shortest stride to the longest.
    layout: tuple[int, ...]


def launch(launcher: Launcher, args: tuple[object, ...]) -> Any:
    """Take over a call that the native path found to be JAX's."""
    kernel, trace = launcher._parts[0], check(launcher, args)
    buffers = [_to_buffer(trace, *each) for each in trace.arrays()]
    operands = [each for each in buffers if each.operand is not None]
    results = [each for each in buffers if each.is_result]
    if not results:
        raise ArgumentError(
            f"{kernel.name}() has no result, so JAX would leave it out.\n"
            "Pass cuda_mdspan.output() for an array that it writes, and use what the launch returns."
        )
    _check_platform(trace, operands)
    operand_at, result_at = ({each.leaf: at for at, each in enumerate(some)} for some in (operands, results))
    slots = [
        (each.leaf, operand_at.get(each.leaf, -1), result_at.get(each.leaf, -1), each.shape)
        for each in buffers
    ]
    module, addresses = kernel._module(), ordering.addresses_in(trace)
    gpus = _gpus() if isinstance(trace.function, GpuFunction) else ()
    native = XlaLaunch(trace, slots, gpus, has_static_shapes=ordering.is_staging())
    if module is not None:
        module._wait_for_jax = ordering.wait
    operation = Operation(
        kernel=kernel.name,
        key=_register(native, (kernel._origin().recipe, _THIS_PROCESS if addresses else None)),
        packed=native.packed,
        reach=ordering.find_reach(module, addresses),
        results=tuple((each.shape, each.dtype) for each in results),
        operand_layouts=tuple(each.layout for each in operands),
        result_layouts=tuple(each.layout for each in results),
        fills=tuple((at, result_at[leaf]) for leaf, at in operand_at.items() if leaf in result_at),
    )
    if operation.reach and not trace.function.waits:
        ordering.order_direct_launches(trace.function, gpus)
    arrays = apply(*(each.operand for each in operands), operation=operation)
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def check(launcher: Launcher, args: tuple[object, ...]) -> Trace:
    """Check and pack a call on descriptions of its arrays, and launch nothing."""
    kernel = launcher._parts[0]
    described = tuple(
        map_leaves(each, functools.partial(_describe, f"{kernel.name}(): argument {at + 1}"))
        for at, each in enumerate(args)
    )
    try:
        return Trace(launcher, described)
    except (ArgumentError, CompileError) as error:
        # A template takes a traced number for an array, and fails before any parameter can refuse it.
        has_number = any(isinstance(each, jax.core.Tracer) and not each.shape for each in args)
        if kernel._function is None and has_number and "rank-0 view" not in str(error):
            error.args = (f"{error}\n{traced_number('T')}",)
        raise


def _describe(subject: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        if fault := unusable_in_jax(value.dtype):
            raise ArgumentError(f"{subject} {fault[0]}.\n{fault[1]}")
        if (spec := jax.typeof(value).sharding.spec).unreduced or any(spec.update(reduced=set())):
            raise ArgumentError(
                f"{subject} is sharded as {spec} on an explicit mesh, and a kernel sees one device.\n"
                "Launch on each shard with jax.shard_map, or gather it with jax.sharding.reshard(x, jax.P())."
            )
        return Abstract(from_dtype(value.dtype), value.shape, readonly=True, source=value, any_order=True)
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(f"{subject} is {jax.typeof(value)}, and not an array. Of a Ref, pass ref[...].")
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.forc else value


def _to_buffer(trace: Trace, leaf: int, value: Any, parameter: Parameter) -> _Buffer:
    if parameter.needs_managed:
        trace.refuse(leaf, Refusal("not managed"))
    if not isinstance(value, Abstract):
        if parameter.writable or not isinstance(value, np.ndarray):
            trace.refuse(leaf, Refusal("unseen write" if parameter.writable else "not of jax"))
        # As bytes a constant may have any dtype, and JAX does not narrow it.
        data = np.frombuffer(value.tobytes("A"), np.uint8)
        return _Buffer(leaf, data, False, data.shape, data.dtype, (0,))
    info, source = value.info, value.source
    layout = tuple(sorted(range(len(info.shape)), key=lambda axis: -info.strides[axis]))[::-1]
    if not isinstance(source, Result):
        return _Buffer(leaf, source, False, info.shape, source.dtype, layout)
    dtype = to_dtype(info.element)
    if dtype.type is np.void:
        trace.refuse(leaf, Refusal("no result", "a dtype that JAX has", "Declare numbers or a vector type."))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        fix = "Call jax.config.update('jax_enable_x64', True), or declare a narrower type."
        trace.refuse(leaf, Refusal("no result", f"{dtype}, which is turned off in JAX", fix))
    fill = source.fill
    if isinstance(fill, Abstract):
        fill = fill.source
    elif fill is not None:
        fill = jax.numpy.full(info.shape, np.array(fill, dtype))
    return _Buffer(leaf, fill, True, info.shape, dtype, layout)


def _check_platform(trace: Trace, operands: list[_Buffer]) -> None:
    """Refuse an array that is not where the kernel runs. Tracers are left to the handler to check."""
    if any(isinstance(each.operand, jax.core.Tracer) for each in operands):
        return
    is_for_gpu = isinstance(trace.function, GpuFunction)
    for leaf, value, _ in trace.arrays():
        array = value.source if isinstance(value, Abstract) else None
        if isinstance(array, jax.Array) and is_for_gpu == (
            "cpu" in {each.platform for each in array.devices()}
        ):
            trace.refuse(leaf, Refusal("on jax's cpu" if is_for_gpu else "device array"))


def _register(launch: XlaLaunch, recipe: object) -> int:
    """Give a launch a key. It comes from the content, as JAX's caches and exports outlive the process."""
    content = hashlib.sha256(ascii((recipe, launch.function.name, launch.content)).encode()).digest()
    identity = launch.function, launch.runner_launch
    with _lock:
        alike = _launches.setdefault(content, [])
        number = alike.index(identity) if identity in alike else len(alike)
        key = int.from_bytes(content[:7]) + number
        if number == len(alike):
            launch.register(key)
            alike.append(identity)
    return key


@functools.cache
def _gpus() -> tuple[int, ...]:
    try:
        return tuple({device.local_hardware_id for device in jax.local_devices(backend="cuda")})
    except RuntimeError:  # JAX has no such back end.
        return ()
