"""The GPU target: NVRTC compiles, the driver loads, and `_launch/driver` launches."""

import hashlib
import re
from collections.abc import Sequence

from cuda_mdspan._compile.axes import require_plain_axes
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.devices import arch_of, default_arch, has_cuda_started
from cuda_mdspan._compile.includes import require_unchanged
from cuda_mdspan._compile.linking import Binary, Linked, combine, repeated_symbols
from cuda_mdspan._compile.macros import undefining
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._compile.toolkit import cuda_major
from cuda_mdspan._launch.native import Function, GpuFunction, current_device, why_too_new
from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._reflect import elf, patterns, reflection
from cuda_mdspan._reflect.mangling import is_static_local, variable_name
from cuda_mdspan._targets.analysis import Analysis
from cuda_mdspan._targets.gpu import linker, nvrtc
from cuda_mdspan._targets.gpu.image import Code, GpuImage
from cuda_mdspan._targets.protocol import AreConst

_BOUNDS_HEADER = "cuda_mdspan/detail/bounds/gpu.cuh"
_LINKED_BOUNDS_HEADER = "cuda_mdspan/detail/bounds/gpu_linked.cuh"
_IS_KERNEL, _IS_MANAGED = 0x10, 0x04
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")
# Code that can be unloaded costs each launch an event, so a first copy stays unless its variables are large.
_LARGE_VARIABLES = 1 << 20

# Whether an image has state, by its digest. That takes a compile, so it is None until there is a second.
_has_state: dict[bytes, bool | None] = {}


class GpuTarget:
    function_type: type[Function] = GpuFunction
    #: What follows the source where no question does.
    _epilogue = ""

    def __init__(self, source: Source, options: Options, check_bounds: bool, link: Sequence[Linked]) -> None:
        self._source, self._options, self._linked = source, dict(options), link
        if link:
            self._options["relocatable_device_code"] = True
        # The linker drops a function in LTO-IR that only a cubin calls.
        if any(isinstance(each, Binary) and each.kind == "ltoir" for each in link):
            self._options["link_time_optimization"] = True
        self._links = bool(self._options.get("relocatable_device_code"))
        self._compiled_links: dict[tuple[Source, str], Compiled] = {}
        self._check_bounds = check_bounds
        chosen = str(options["arch"]) if "arch" in options else default_arch()
        self._arch = re.sub("^compute_", "sm_", chosen)
        # Code for a virtual architecture runs on every later one too, through its PTX.
        self._is_virtual = bool(re.fullmatch(r"compute_\d+", chosen))
        self._home = current_device() if has_cuda_started() else 0
        self._has_compiled = False
        # Symbols in an anonymous namespace depend on all the text, so another device needs the same text.
        self._requests: dict[bytes, tuple[Sequence[str], str]] = {}

    def compile(
        self, kernels: Sequence[str] = (), questions: str = "", headers: Sequence[str] = (), **changes: object
    ) -> Compiled:
        compiled = self._compile(kernels, questions, headers, changes)
        if kernels and not changes:
            self._requests[compiled.code] = kernels, questions
        return compiled

    def _compile(
        self, kernels: Sequence[str], questions: str, headers: Sequence[str], changes: Options
    ) -> Compiled:
        # With both headers that ask questions, all the module's compiles share a precompiled header.
        headers = [reflection.HEADER, patterns.HEADER, *[_BOUNDS_HEADER] * self._check_bounds, *headers]
        options, code = self._options | {"arch": self._arch} | changes, questions or self._epilogue
        arch = str(options["arch"])
        is_translated = self._is_virtual and arch != self._arch
        if is_translated or changes.get("debug"):
            options["arch"] = self._arch.replace("sm_", "compute_")
        if changes.get("debug"):  # Optimised code has no types, and the macro could change them.
            options["device_code_optimize"] = None
            options = options if self._options.get("debug") else undefining("__CUDACC_DEBUG__", options)
        if is_translated or (self._links and "debug" not in changes and (kernels or not questions)):
            compiled = self._link(nvrtc.Unit(self._source, options, headers, code, kernels), options, arch)
        else:
            options["link_time_optimization"] = None
            compiled = nvrtc.Unit(self._source, options, headers, code, kernels).compile()
        require_plain_axes(self._source.text, self._options, compiled.stamps, kernels)
        self._has_compiled = True
        return compiled

    def _arch_for(self, device: int) -> str:
        return arch_of(device)

    def _link(self, unit: nvrtc.Unit, options: Options, arch: str) -> Compiled:
        main, others = unit.compile(), []
        inputs = [Binary(unit.kind, self._source.name, main.code)]
        for each in self._linked:
            if isinstance(each, Source):
                others.append(self._compile_linked(each, options))
                each = Binary(unit.kind, each.name, others[-1].code)
            inputs.append(each)
        return combine(main, others, linker.link(inputs, options | {"arch": arch}))

    def _compile_linked(self, source: Source, options: Options) -> Compiled:
        key = source, options["arch"]
        if key not in self._compiled_links:
            headers = [_LINKED_BOUNDS_HEADER] * self._check_bounds
            self._compiled_links[key] = nvrtc.Unit(source, options, headers, "", ()).compile()
        return self._compiled_links[key]

    def kernel_symbols(self, compiled: Compiled) -> list[str]:
        functions = (each for each in _own_symbols(compiled.code) if each.type == elf.FUNCTION and each.shndx)
        return [symbol.name for symbol in functions if symbol.other & _IS_KERNEL]

    def variable_symbols(self, compiled: Compiled) -> dict[str, bool]:
        return {
            symbol.name: "constant" in symbol.section.name
            for symbol in _own_symbols(compiled.code)
            if symbol.size and symbol.section.name in _VARIABLE_SECTIONS
        }

    def _again(self, compiled: Compiled, headers: Sequence[str], **changes: object) -> Compiled:
        kernels, questions = self._requests.get(compiled.code, ((), ""))
        other = self.compile(kernels, questions, headers, **changes)
        require_unchanged(compiled.stamps, other.stamps)
        return other

    def load(self, compiled: Compiled, headers: Sequence[str], are_const: AreConst) -> GpuImage:
        def optimised() -> Compiled:
            """Return code with readable PTX. Debug code keeps its values in memory, and LTO-IR has none."""
            if self._options.get("debug") or self._options.get("link_time_optimization"):
                return self._again(compiled, headers, debug=None)
            return compiled

        def for_device(device: int) -> tuple[bytes, str]:
            if self._has_compiled and (reason := why_too_new(cuda_major(), "NVRTC")):
                raise LaunchError(f"The code cannot run, since {reason}.")
            own = self._arch_for(device)
            if self._is_virtual:
                needs_own = int(own.removeprefix("sm_")) > int(self._arch.removeprefix("sm_"))
            else:  # The architecture of the device that was current is the default, and is no choice.
                needs_own = own != self._arch == self._arch_for(self._home)
            if not needs_own:
                return compiled.code, self._arch
            code = self._again(compiled, headers, arch=own).code
            # A bundle's code may come from another CCCL, so the fields' places count too.
            if reflection.read_answers(code) != reflection.read_answers(compiled.code):
                raise LaunchError(
                    f"The kernels' parameters for device {device}, which is {own}, differ from those for "
                    f"{self._arch}.\nKeep __CUDA_ARCH__ out of them, or make a Module for each device."
                )
            return code, own

        analysis = Analysis(optimised, is_whole=not self._linked)
        variables = {each: name for each in self.variable_symbols(compiled) if (name := variable_name(each))}
        identity = hashlib.sha256(compiled.code + repr(self._source).encode()).digest()
        is_copy = identity in _has_state
        if not variables or not is_copy:
            _has_state[identity] = None if variables else False
        elif _has_state[identity] is None:
            statics = [name for symbol, name in variables.items() if is_static_local(symbol)]
            named = [name for symbol, name in variables.items() if not is_static_local(symbol)]
            _has_state[identity] = not all(are_const(named)) or any(map(analysis.may_write, statics))
        managed = {symbol.name for symbol in elf.symbols(compiled.code) if symbol.other & _IS_MANAGED}
        shared = identity if _has_state[identity] is False else b""
        size = sum(each.size for each in elf.sections(compiled.code) if each.name in _VARIABLE_SECTIONS)
        is_temporary = not shared and (is_copy or size >= _LARGE_VARIABLES)
        repeated = repeated_symbols(compiled.code)
        code = Code(for_device, analysis, managed, repeated, shared, is_temporary, size + len(compiled.code))
        return GpuImage(code, self._check_bounds)


def _own_symbols(code: bytes) -> list[elf.Symbol]:
    return [symbol for symbol in elf.symbols(code) if not linker.RUNTIME_SYMBOL.match(symbol.name)]
