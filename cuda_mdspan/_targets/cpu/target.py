"""The CPU's side of the `Target` interface."""

import ctypes
import functools
import re
from collections.abc import Callable, Sequence

from cuda_mdspan._compile.axes import require_plain_axes
from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.devices import DEFAULT_ARCH
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.failures import handling
from cuda_mdspan._compile.headers import headers_for
from cuda_mdspan._compile.includes import as_prefixes, own_text
from cuda_mdspan._compile.linking import Binary, Linked, combine, repeated_symbols, require_single
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.source import Source
from cuda_mdspan._launch.native import Function
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import Signature
from cuda_mdspan._reflect import dwarf, reflection
from cuda_mdspan._reflect.outline import Outline
from cuda_mdspan._targets.analysis import Analysis
from cuda_mdspan._targets.cpu import build, diagnostics
from cuda_mdspan._targets.cpu.compiler import host_compiler
from cuda_mdspan._targets.cpu.function import CpuFunction, max_shared_bytes
from cuda_mdspan._targets.cpu.library import Library
from cuda_mdspan._targets.cpu.objects import DYNAMIC_SHARED, FIND_DYNAMIC_SHARED, ObjectFile
from cuda_mdspan._targets.cpu.runner import Entry, runner_for
from cuda_mdspan._targets.cpu.sanitizer.areas import Area, library_areas
from cuda_mdspan._targets.cpu.sanitizer.launches import Sanitizer
from cuda_mdspan._targets.cpu.sanitizer.library import LINK_FLAGS, library_for
from cuda_mdspan._targets.cpu.sanitizer.places import Places
from cuda_mdspan._targets.protocol import AreConst, Target

# What the text of a source shows.
_READS_GRID = "gridDim|this_grid"  # Else only our algorithms do, and those loop.
_MAY_ACCUMULATE = r"atomic|transform_reduce|([\])]|\*\w+)\s*([-+*/|&^]=|\+\+|--)"
_TELLS_TARGETS_APART = "CUDA_MDSPAN_CPU|__CUDA_ARCH|__CUDACC__|NV_IF"

_read = functools.lru_cache(maxsize=4)(ObjectFile)


class CpuTarget:
    function_type: type[Function] = Function

    def __init__(
        self,
        source: Source,
        options: Options,
        check_bounds: bool,
        sanitize: bool,
        link: Sequence[Linked],
        twin: Target,
    ) -> None:
        """`twin` compiles the same for a GPU, whose PTX says more about a kernel than an object file does."""
        self._source, self._twin = source, twin
        self._options = options | {"check_bounds": check_bounds, "sanitize": sanitize}
        if binary := next((each for each in link if isinstance(each, Binary)), None):
            raise CompileError(
                f"The CPU target cannot run {binary.name}, which was compiled for a GPU. Link its source."
            )
        self._linked = [each for each in link if isinstance(each, Source)]
        self._compiler = host_compiler()
        self.runner = runner_for(self._compiler)
        self.sanitizer = library_for(self._compiler) if sanitize else None
        self.max_shared = max_shared_bytes(str(options.get("arch", DEFAULT_ARCH)))
        # The compiler quotes a line, and a debugger shows it, only from a file.
        self._paths = {each: each.shown_name({"lineinfo": True}) for each in (source, *self._linked)}
        self._libraries: dict[bytes, Library] = {}

    def compile(
        self, kernels: Sequence[str] = (), questions: str = "", headers: Sequence[str] = (), **changes: object
    ) -> Compiled:
        main = self._compile(self._source, list(dict.fromkeys(kernels)), questions, headers, changes)
        require_plain_axes(self._source.text, self._options, main.stamps, kernels)
        if not self._linked or changes or (questions and not kernels):
            return main
        others = self._compiled_links
        with handling(Rejected, lambda error: Rejected(self._did_not_link(error))):
            merged = build.merge(self._compiler, self._source.name, [each.code for each in (main, *others)])
        return combine(main, others, merged)

    @functools.cached_property
    def _compiled_links(self) -> list[Compiled]:
        return [self._compile(each, [], "", (), {}) for each in self._linked]

    def _compile(
        self, source: Source, names: list[str], questions: str, headers: Sequence[str], changes: Options
    ) -> Compiled:
        def finish(compiled: Compiled) -> Compiled:
            diagnostics.require_runnable(code := compiled.code)
            symbols = {name: _read(code).pointee(f"cuda_mdspan_kernel_{at}") for at, name in enumerate(names)}
            return compiled._replace(symbols=symbols, log=diagnostics.tidy(self._with_own_name(compiled.log)))

        code = questions
        for at, name in enumerate(names):
            code += f"auto* cuda_mdspan_kernel_{at} = {name};\n"
            if questions:
                code += f"auto* cuda_mdspan_invoker_{at} = ::__cpu::invoker_for({name});\n"
        # Code with changes never runs. Without the sanitizer it shares other modules' precompiled header.
        options = self._options | changes | ({"sanitize": False} if changes else {})
        unit = build.Unit(self._compiler, source, self._paths[source], options, headers, code)
        try:
            return unit.compile(source.name, finish)
        except Rejected as error:
            raise diagnostics.rejection(source.name, self._with_own_name(str(error))) from None

    def _with_own_name(self, text: str) -> str:
        for source, path in self._paths.items():
            text = text.replace(path, source.name)
        return text

    def _did_not_link(self, error: Rejected) -> str:
        log = diagnostics.explain(self._with_own_name(str(error)).strip())
        return f"{self._source.name} did not link:\n{log}"

    def kernel_symbols(self, compiled: Compiled) -> list[str]:
        return _read(compiled.code).kernels()

    def variable_symbols(self, compiled: Compiled) -> dict[str, bool]:
        return _read(compiled.code).variables()

    def load(self, compiled: Compiled, headers: Sequence[str], are_const: AreConst) -> "CpuImage":
        @functools.cache
        def analyze(kernels: tuple[str, ...]) -> Analysis:
            return Analysis(lambda: self._twin.compile(kernels, "", headers), is_whole=not self._linked)

        text = own_text("\n".join(each.text for each in (self._source, *self._linked)), compiled.stamps)
        return CpuImage(self, compiled, self._link(compiled.code), text, analyze)

    def _link(self, code: bytes) -> Library:
        aliases = [f'-Wl,--defsym="{name}"={DYNAMIC_SHARED}' for name in _read(code).dynamic_shared_arrays()]
        inputs, flags = [code, self.runner.code], [*aliases, "-Wl,--wrap=exit"]
        if self.sanitizer:
            inputs, flags = [*inputs, self.sanitizer.code], [*flags, *LINK_FLAGS]
        with handling(Rejected, lambda error: CompileError(self._did_not_link(error))):
            linked = build.link(self._compiler, self._source.name, inputs, flags)
        debug = bool(self._options.get("debug"))
        library = Library(linked, FIND_DYNAMIC_SHARED, keep_file=debug)
        return self._libraries.setdefault(code, library)

    def find_invoker(self, probe: Compiled, number: int) -> int:
        """Find the function that calls a kernel of this one's type. Only the probe knew that type."""
        library = self._libraries.get(probe.code) or self._link(probe.code)
        pointer = library.address(f"cuda_mdspan_invoker_{number}")
        return ctypes.c_size_t.from_address(pointer).value

    def read_types(self, kernel: str) -> dwarf.Unit | None:
        """Compile a kernel, given by its address, for its debug information."""
        with handling(CompileError):
            return dwarf.Unit(self.compile([kernel], "", headers_for([kernel]), debug=True).code)
        return None

    def locate(self, library: Library, calls: Sequence[int]) -> str:
        """Find the innermost line of a backtrace that is not in a header of the system's, CUDA's or ours."""
        roots = as_prefixes(build.system_roots(self._compiler))
        for path, line in library.lines(calls):
            if not path.startswith(roots) and not path.endswith(reflection.PROBE_FILE):
                return f"{self._with_own_name(path)}:{line}"
        return ""


class CpuImage:
    """Holds a loaded library. `text` is all the user's code, and `analyze` reads some kernels' PTX."""

    def __init__(
        self,
        target: CpuTarget,
        compiled: Compiled,
        library: Library,
        text: str,
        analyze: Callable[..., Analysis],
    ) -> None:
        self._target, self._code, self._library, self._text = target, compiled.code, library, text
        self._analyze, self._analysis = analyze, analyze(tuple(compiled.symbols))
        self._repeated = repeated_symbols(compiled.code)

    def function(
        self, name: str, symbol: str, signature: Signature, probe: Compiled, number: int
    ) -> CpuFunction:
        require_single(symbol, self._repeated, name)
        target, library = self._target, self._library
        needs = _read(self._code).describe(symbol)
        shared = library.address(FIND_DYNAMIC_SHARED) if needs.dynamic_shared else None
        entry = Entry(target.find_invoker(probe, number), library.address(symbol), shared)
        locate = functools.partial(target.locate, library)
        sanitizer = None
        if target.sanitizer:
            read_types = functools.cache(functools.partial(target.read_types, [*probe.symbols][number]))
            places = Places(read_types, needs.dynamic_shared)
            sanitizer = Sanitizer(
                target.sanitizer, library, entry.kernel, signature, needs, self._variables, places, locate
            )
        function = CpuFunction(
            name, signature, needs, target.max_shared, target.runner, entry, locate, sanitizer
        )
        # The habits take another compile, so they are asked for only where the text leaves a doubt.
        function.loops = None if needs.reads_grid and re.search(_READS_GRID, self._text) else needs.reads_grid
        if function.loops is None or re.search(_MAY_ACCUMULATE, self._text):
            analysis = self._analyze(tuple(probe.symbols))
            function.plan.habits = functools.partial(analysis.habits, [*probe.symbols][number])
        return function

    @functools.cached_property
    def _variables(self) -> list[Area]:
        return [*library_areas(self._library, _read(self._code).variables())]

    def outline(self, symbol: str) -> Outline:
        return Outline()

    def may_write(self, name: str) -> bool:
        return bool(re.search(_TELLS_TARGETS_APART, self._text)) or self._analysis.may_write(name)

    def write(self, symbol: str, data: bytes) -> None:
        require_single(symbol, self._repeated)
        ctypes.memmove(self._library.address(symbol), data, len(data))

    def read(self, symbol: str, size: int) -> bytes:
        require_single(symbol, self._repeated)
        return ctypes.string_at(self._library.address(symbol), size)
