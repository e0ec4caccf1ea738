"""Kernels that cuda.core compiled or loaded: their parameter types, as far as those can be known."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from cuda import core
from cuda.bindings import driver

from cuda_mdspan._catalog import advice
from cuda_mdspan._catalog.debug_info import DebugInfo
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.headers import headers_for_parameters
from cuda_mdspan._compile.options import read_options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._launch.native import KernelBase, check_status, current_device, on_device
from cuda_mdspan._messages.values import brief
from cuda_mdspan._model.elements import Element, Kind
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.process import no_fork
from cuda_mdspan._model.signature import Form, Parameter, Signature
from cuda_mdspan._reflect import reflection
from cuda_mdspan._reflect.mangling import parameter_types, read_name
from cuda_mdspan._reflect.names import is_plain_code
from cuda_mdspan._reflect.types import POINTER, Type
from cuda_mdspan._targets import CoreFunction, Target, make_target

# By the id of a kernel of cuda.core, for as long as that lives.
_adopted: dict[int, KernelBase] = {}


def adopt(kernel: Any) -> KernelBase:
    """Wrap a kernel of cuda.core, so that it is checked as far as its mangled name allows."""
    if (known := _adopted.get(id(kernel))) is None:
        symbol, sizes = _inspect(kernel)
        reference: Callable[[], Any] = weakref.ref(kernel)
        function = CoreFunction(_name(symbol), _from_symbol(symbol, sizes), lambda _: reference())
        known = _adopted[id(kernel)] = KernelBase(function.name, function)
        weakref.finalize(kernel, _adopted.pop, id(kernel), None)
    return known


def declare(kernel: Any, parameters: str, preamble: str) -> CoreFunction:
    """Give a kernel of cuda.core the parameter list that the user says it has, if that can be true."""
    symbol, sizes = _inspect(kernel)
    name = _name(symbol)
    if not isinstance(parameters, str) or not is_plain_code(line := " ".join(parameters.split())):
        raise ArgumentError(f"{brief(parameters)} is not a parameter list, such as 'const float* x, int n'.")
    signature = _reflect(name, line, preamble)
    if len(signature) != len(sizes):
        raise ArgumentError(
            f"{name} has {len(sizes)} parameters, but ({signature}) declares {len(signature)}."
        )
    for position, (declared, real) in enumerate(zip(signature, _from_symbol(symbol, sizes), strict=True), 1):
        if declared.size != real.size:
            raise ArgumentError(
                f"{name}: parameter {position} has {real.size} bytes, but {declared} has {declared.size}."
            )
        facts = [(each.form, each.element, each.mapping and each.mapping.layout) for each in (declared, real)]
        if real.form is not Form.UNKNOWN and real.element.kind is not Kind.OPAQUE and facts[0] != facts[1]:
            raise ArgumentError(f"{name}: parameter {position} was compiled as {real}, not {declared}.")
    # Names and fields come from an empty kernel with the same list.
    target = _target(f"__global__ void cuda_mdspan_kernel({line}) {{}}", line, preamble)
    address = "&::cuda_mdspan_kernel"
    with no_fork():
        signature = DebugInfo(target.compile, [address], threading.RLock()).complete(address, signature)
    return CoreFunction(name, signature, lambda _: kernel)


def _inspect(kernel: Any) -> tuple[str, tuple[int, ...]]:
    if not isinstance(kernel, core.Kernel):
        raise advice.not_a_kernel(kernel)
    with on_device(current_device()):
        status, symbol = driver.cuKernelGetName(kernel.handle)
        check_status(status, "Finding a kernel's name")
        return symbol.decode(), tuple(parameter.size for parameter in kernel.arguments_info)


def _name(symbol: str) -> str:
    return "::".join(read_name(symbol).parts) or symbol


@functools.lru_cache(maxsize=1024)
def _from_symbol(symbol: str, sizes: tuple[int, ...]) -> Signature:
    types = parameter_types(symbol)
    if len(types) != len(sizes):
        return Signature(map(_unknown, sizes))
    try:
        found = list(_reflect(symbol, ", ".join(each.spell() for each in types), ""))
    except CompileError:  # Some are the user's own types, of which we have no definition.
        found = [_reflect_alone(each, size) for each, size in zip(types, sizes, strict=True)]
    return Signature(
        each if each.size == size else _unknown(size) for each, size in zip(found, sizes, strict=True)
    )


def _reflect_alone(declared: Type, size: int) -> Parameter:
    try:
        return _reflect(str(declared), declared.spell(), "")[0]
    except CompileError:
        if declared.name != POINTER:
            return _unknown(size)
    writable = "const" not in declared.arguments[0].cv
    return Parameter(str(declared), size, Form.POINTER, Element(Kind.OPAQUE, 1), "void", 1, writable)


def _unknown(size: int) -> Parameter:
    return Parameter(f"<{size} bytes>", size, Form.UNKNOWN, Element(Kind.OPAQUE, size), "void", writable=True)


def _target(declaration: str, parameters: str, preamble: str) -> Target:
    text = "".join(f"#include <{header}>\n" for header in headers_for_parameters(parameters + preamble))
    text += f'#line 1 "preamble"\n{preamble}\n#line 1 "parameters"\n{declaration}'
    return make_target("cuda", Source(text, "The parameter list"), read_options(None), False, False, ())


def _reflect(name: str, parameters: str, preamble: str) -> Signature:
    target = _target(f"using CudaMdspanKernel = void (*)({parameters});", parameters, preamble)
    try:
        with no_fork():
            code = target.compile(questions=reflection.ask_kernels(["CudaMdspanKernel"])).code
    except Rejected as error:
        raise CompileError(str(error)) from None
    return reflection.to_signature(name, reflection.read_answers(code)[0])
