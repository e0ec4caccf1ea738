"""A module's `__device__` and `__constant__` variables, across all its images."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuda_mdspan._catalog.compiler import Compiler
from cuda_mdspan._catalog.values import Packer
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._launch.native import Fixed, Function
from cuda_mdspan._model.elements import CXX_NUMBERS, to_dtype
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.signature import Form, Parameter
from cuda_mdspan._reflect import reflection
from cuda_mdspan._reflect.mangling import is_local_to, is_static_local, variable_name
from cuda_mdspan._reflect.names import check_name, is_plain_code
from cuda_mdspan._reflect.reflection import Variable
from cuda_mdspan._targets import Image


class Variables:
    """Reads and sets a module's variables. The module's lock is held around every call."""

    def __init__(self, compiler: Compiler) -> None:
        self._compiler, self._target = compiler, compiler.target
        self._types: dict[str, Variable] = {}
        self._answers: dict[str, list[reflection.Answer] | None] = {}
        # Each image with the symbols of its variables by name. The last one is that which kernels write.
        self._images: list[tuple[Image, dict[str, str]]] = []
        self._variants: list[tuple[Image, dict[str, str]]] = []  # Their kernels write no variable.
        self._runs_kernels = False
        #: Whether each variable is in read-only memory. The kernels' own statics are among them.
        self.is_read_only: dict[str, bool] = {}
        #: The bytes that each variable was set to.
        self.values: dict[str, bytes] = {}
        #: The arrays whose addresses variables hold.
        self.arrays: dict[str, list[Fixed]] = {}
        #: The `waits` of each of the module's functions.
        self.waits: list[Callable[[str], None]] = []

    def add_image(self, image: Image, compiled: Compiled, kernel: str) -> None:
        """Give a new image the values set so far, unless kernels would then write to separate copies."""
        found = self._target.variable_symbols(compiled)
        kernels = set(self._target.kernel_symbols(compiled))
        # A kernel runs from one image only, so its own statics are never in two places.
        symbols = {
            name: symbol
            for symbol in found
            if (name := variable_name(symbol)) and not is_local_to(symbol, kernels)
        }
        unsure = {name: symbol for name, symbol in symbols.items() if not found[symbol]}
        # A signal handler or a finalizer may add an image or set a value meanwhile.
        count, values = -1, dict[str, bytes]()
        while (count, values) != (len(self._images), self.values):
            count, values = len(self._images), dict(self.values)
            if self._runs_kernels and (name := self._find_shared(image, unsure)):
                raise CompileError(
                    f"{kernel} would be compiled apart from the module's other kernels, and so have its own "
                    f"copy of the __device__ variable {name}.\n"
                    "To share it, list every instantiation up front: "
                    f"Module(..., name_expressions=[{kernel!r}, ...])."
                )
            for name in values.keys() & symbols.keys():
                image.write(symbols[name], values[name])
        self._images.append((image, symbols))
        self._runs_kernels |= bool(kernels)
        self.is_read_only |= {name: found[symbol] for symbol in found if (name := variable_name(symbol))}

    def share_with(self, function: Function, tracks_writes: bool) -> None:
        """Have a function's launches treat the arrays that the variables hold like their own."""
        function.stored, function.waits, function.track_writes = self.arrays, self.waits, tracks_writes

    def add_variant(self, image: Image, compiled: Compiled) -> None:
        """Give a variant's image the values set so far, and all later ones."""
        found = self._target.variable_symbols(compiled)
        symbols = {name: symbol for symbol in found if (name := variable_name(symbol))}
        self._variants.append((image, symbols))
        for name in symbols.keys() & self.values.keys():
            image.write(symbols[name], self.values[name])

    def find_written(self) -> str | None:
        """Find a variable that kernels may write. It may compile."""
        names = (name for name in self.not_const() if any(image.may_write(name) for image, _ in self._images))
        return next(names, None)

    def not_const(self) -> list[str]:
        """List the variables whose types let kernels change them. It may compile."""
        names = [name for name, is_fixed in self.is_read_only.items() if not is_fixed]
        return [name for name, is_const in zip(names, self.are_const(names), strict=True) if not is_const]

    def find_changeable(self, leads_to_writes: Callable[[Parameter, bytes], bool]) -> str | None:
        """Find a variable that kernels may write, or that holds a surface or what `leads_to_writes`."""
        if written := self.find_written():
            return written
        for name, data in self.values.items():
            has_surface = any(each.is_surface for each in self.arrays.get(name, ()))
            if has_surface or leads_to_writes(self._type(name).item, data):
                return name
        return None

    def _find_shared(self, image: Image, symbols: dict[str, str]) -> str | None:
        """Find a variable of a new image that an earlier image has too, and that kernels may write."""
        shared = [name for name in symbols if any(name in known for _, known in self._images)]
        self._ask([name for name in shared if not is_static_local(symbols[name])])
        for name in shared:
            if answers := self._answers.get(name):
                if not reflection.is_const(answers):
                    return name
            # The compiler cannot be asked about what has no name outside, such as a function's static.
            elif image.may_write(name) or any(
                old.may_write(name) for old, known in self._images if name in known
            ):
                return name
        return None

    def are_const(self, names: Sequence[str]) -> list[bool]:
        self._ask(names)
        return [self._is_const(answers) if (answers := self._answers[name]) else False for name in names]

    def _is_const(self, answers: list[reflection.Answer]) -> bool:
        """Tell whether a variable cannot change. Only the text shows a const struct's mutable member."""
        if not reflection.is_const(answers):
            return False
        is_number = any(str(each) in CXX_NUMBERS for each in answers[0].types)
        return is_number or "mutable" not in self._compiler.own_text()

    def set(self, name: str, value: object) -> None:
        name = self._known(name)
        variable, subject = self._type(name), f"set_global(): {name}"
        if variable.is_const:
            raise ArgumentError(
                f"{subject} is const, and the compiler may have built its value into the code."
            )
        packer = Packer(self._target.function_type, variable.item)
        self.store(name, packer.pack(subject, variable.shape, value))
        self.arrays.pop(name, None)
        if packer.holds_address:
            self.arrays[name] = packer.arrays

    def store(self, name: str, data: bytes) -> None:
        for image, symbols in self._images + self._variants:
            if name in symbols:
                image.write(symbols[name], data)
        self.values[name] = data

    def get(self, name: str) -> Any:
        name = self._known(name)
        item, shape, _ = self._type(name)
        image, symbols = next(entry for entry in reversed(self._images) if name in entry[1])
        data = image.read(symbols[name], item.size * math.prod(shape))
        dtypes = {Form.VALUE: to_dtype(item.element), Form.POINTER: np.dtype(np.uintp)}
        dtype = dtypes.get(item.form, np.dtype((np.void, item.size)))
        return np.frombuffer(bytearray(data), dtype.base).reshape(shape + dtype.shape)[()]

    def describe_all(self) -> list[Parameter]:
        """Find the type of every variable that can be set or read. It may compile."""
        self._ask([*self.is_read_only])
        items = []
        for name in self.is_read_only:
            with contextlib.suppress(CompileError):
                items.append(self._type(name).item)
        return items

    def _known(self, name: str) -> str:
        known = sorted({name for _, symbols in self._images for name in symbols})
        name = name if isinstance(name, str) and name in known else check_name(name, "variable")
        if name not in known:
            raise CompileError(
                f"There is no __device__ or __constant__ variable {name!r} in the compiled code. "
                f"Its variables are: {', '.join(known) or 'none'}."
            )
        return name

    def _type(self, name: str) -> Variable:
        if name not in self._types:
            self._ask([name])
            if not (answers := self._answers[name]):
                raise CompileError(f"The variable {name} cannot be named from outside the source.")
            variable = reflection.to_variable(name, answers)
            debug_info = self._compiler.debug_info(self._compiler.first.symbols)
            item = self._compiler.keep(
                ("fields", name), lambda: debug_info.variable_with_fields(name, variable.item)
            )
            self._types[name] = variable._replace(item=item)
        return self._types[name]

    def _ask(self, names: Sequence[str]) -> None:
        fresh = [name for name in names if name not in self._answers]
        nameable = list(filter(is_plain_code, fresh))
        found = self._compiler.ask_variables(nameable) if nameable else {}
        self._answers |= {name: found.get(name) for name in fresh}
