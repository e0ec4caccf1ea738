"""Links relocatable code into a cubin with nvJitLink, through cuda.core."""

import hashlib
import os
import re
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from cuda.core import Linker, LinkerOptions, ObjectCode

from cuda_mdspan._compile.cache import Compiled, cached, key_for
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.failures import handling
from cuda_mdspan._compile.implied import supplying
from cuda_mdspan._compile.includes import stamp_includes
from cuda_mdspan._compile.linking import Binary
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.toolkit import find_device_runtime, linker_version
from cuda_mdspan._reflect import elf, ptx
from cuda_mdspan._reflect.mangling import demangle

#: The device runtime's own kernels and variables, which are none of the user's.
RUNTIME_SYMBOL = re.compile(r"cudartError|.*_cuda_device_runtime_cu_")

_SHARED_OPTIONS = (
    "arch",
    "max_register_count",
    "debug",
    "lineinfo",
    "ptxas_options",
    "link_time_optimization",
)
# These matter where the linker generates the code.
_MATH_OPTIONS = {"ftz": True, "prec_div": False, "prec_sqrt": False, "fma": True}  # as in fast math
_FROM_THE_DRIVER = {"vprintf", "malloc", "free", "__assertfail"}
_UNRESOLVED = r"(?:Undefined reference to|Unresolved extern (?:function|variable)) '([^']+)'"


def link(inputs: Sequence[Binary], options: Options) -> Compiled:
    """Link `inputs`, the module's own source first, with the compiler's `options`. Raises Rejected."""
    settings = {name: options[name] for name in _SHARED_OPTIONS if options.get(name)}
    if options.get("link_time_optimization"):
        settings |= _MATH_OPTIONS if options.get("use_fast_math") else {}
        settings |= {name: options[name] for name in _MATH_OPTIONS if name in options}

    def run(libraries: Sequence[str]) -> Compiled:
        started = time.time_ns()
        code = _link([*inputs, *(Binary("library", at, Path(at).read_bytes()) for at in libraries)], settings)
        stamps = stamp_includes(libraries, [], [*map(os.path.dirname, libraries)], started)
        return Compiled(code, {}, "", stamps)

    digests = [(each.kind, hashlib.sha256(each.code).hexdigest()) for each in inputs]
    key = key_for((linker_version(), settings, digests))
    return cached(f"the link of {inputs[0].name}", key, lambda: supplying(run, _missing_libraries))


def _missing_libraries(log: str) -> list[str]:
    """Find the device runtime if the log calls for it. It adds 200 kB and dozens of kernels."""
    is_needed = any(re.match("_*cuda[A-Z]", name) for name in re.findall(_UNRESOLVED, log))
    return [find_device_runtime()] if is_needed else []


def _link(inputs: Sequence[Binary], settings: Options) -> bytes:
    head = f"{inputs[0].name} did not link:\n"
    if repeated := _defined_twice(inputs):
        raise Rejected(head + "\n".join(repeated))
    with handling(Exception, lambda error: Rejected(head + _tidy(error, inputs))):
        objects = [getattr(ObjectCode, f"from_{each.kind}")(each.code, name=each.name) for each in inputs]
        # nvJitLink's own cache would hold a second copy.
        return bytes(Linker(*objects, options=LinkerOptions(**settings, no_cache=True)).link("cubin").code)


def _tidy(error: Exception, inputs: Sequence[Binary]) -> str:
    """Extract the linker's log from cuda.core's error, with names demangled and with advice."""
    log = str(error).rpartition("error log:")[2].strip("\0\n ")
    if re.fullmatch(r"ERROR \d+: \w+", log):  # That is all that nvJitLink 12.6 says.
        log = "\n".join([*(f"error: Undefined reference to '{each}'" for each in _undefined(inputs)), log])
    log = re.sub(r"'(_Z\w+)'", lambda found: f"'{demangle(found[1]) or found[1]}'", log)
    if re.search(_UNRESOLVED, log):
        log += (
            "\nPass what defines it in link=[...]. Code that is compiled already must be relocatable, and "
            'both sides must agree on extern "C".'
        )
    return log


def _defined_twice(inputs: Sequence[Binary]) -> list[str]:
    """List an error for each symbol that two inputs define. nvJitLink only prints it, and takes one."""
    owners: dict[str, Binary] = {}
    errors = []
    for each in inputs:
        for name in _strong_symbols(each):
            if (first := owners.setdefault(name, each)) is not each:
                errors.append(f"error: '{demangle(name) or name}' is defined in {first.name} and {each.name}")
    return errors


def _undefined(inputs: Sequence[Binary]) -> list[str]:
    symbols = [symbol for each in inputs for symbol in _symbols(each)]
    wanted = {each.name for each in symbols if not each.shndx and each.binding == elf.GLOBAL}
    defined = {each.name for each in symbols if each.shndx}.union(*map(_strong_symbols, inputs))
    return sorted(wanted - defined - _FROM_THE_DRIVER)


def _strong_symbols(binary: Binary) -> list[str]:
    if binary.kind == "ptx":
        return ptx.visible_symbols(binary.code)
    return [symbol.name for symbol in _symbols(binary) if symbol.shndx and symbol.binding == elf.GLOBAL]


def _symbols(binary: Binary) -> list[elf.Symbol]:
    try:
        return elf.symbols(binary.code) if binary.kind == "cubin" else []
    except (IndexError, ValueError, OverflowError, struct.error):
        return []  # The linker says what is wrong with it.
