"""The compiler's messages, with what concerns our own generated code taken out."""

import re

from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect.reflection import PROBE_FILE

_OURS = f"{PROBE_FILE}|__nv_name_map"

_HINTS = {
    r'cannot open source file "cupy/|cupy/\S+: No such file|\'cupy/\S+ file not found': (
        "CuPy's headers belong to CuPy's own kernels. For <cupy/complex.cuh> include <cuda/std/complex> and "
        "use cuda::std::complex; for <cupy/carray.cuh> include <cuda_mdspan/mdspan.cuh> and use "
        "cuda_mdspan::view."
    ),
    r'cannot open source file "(c[a-z]+|std\w+\.h|math\.h|array|limits|(md)?span|tuple|type_traits)"': (
        "NVRTC has no host headers. printf and the math functions need none, and the C++ library is under "
        "<cuda/std/...>: for example <cuda/std/cstdint>, with cuda::std::int64_t."
    ),
    r'(?:"|\')cuda_mdspan(?:"|\')|followed by "::" must be a class or namespace name\n.*cuda_mdspan::': (
        "For cuda_mdspan::view, add #include <cuda_mdspan/mdspan.cuh>."
    ),
    r'identifier "([cf]_)?view" is undefined|\'([cf]_)?view\' (was not|has not been) declared': (
        "Include <cuda_mdspan/mdspan.cuh>, and write the namespace too: cuda_mdspan::view."
    ),
    r'no operator "\[\]" matches .*\n.*::mdspan<|no match for \'operator\[\]\'.*mdspan<': (
        "Index an mdspan with parentheses: x(i, j)."
    ),
    r'"(u?int\d+_t)" is undefined': "Include <cuda/std/cstdint>, and write cuda::std::int64_t and its kin.",
    r'"(__half|half|__nv_bfloat16)" is undefined': "Include <cuda_fp16.h> or <cuda_bf16.h>.",
    r"cuda_mdspan/detail/[\w/]+\.cuh\(\d+\): error: expected": (
        "A macro may be at fault. Include <cuda_mdspan/mdspan.cuh> before you define your own."
    ),
    r"without execution space annotations": "Mark a kernel __global__, and what it calls __device__.",
}


class Rejected(CompileError):
    """The compiler ran, and rejected the code. `in_source` is false if only our question was at fault."""

    def __init__(self, message: str, in_source: bool = True) -> None:
        super().__init__(message)
        self.in_source = in_source


def tidy(log: str) -> str:
    """An NVRTC log without remarks, totals, and the messages about our code and precompiled headers."""
    log = re.sub(r'(?m)^".*": \w+ precompiled header file ".*\n?', "", log.replace("\0", ""))
    log = re.sub(r"(?:\\[23][0-7]{2})+", _unescape, log)
    noise = (
        rf"({_OURS})\(|Remark: |\d+ (catastrophic )?errors? detected"
        r"|Warning #\d+-D: .*(precompiled header|PCH)"
    )
    text = "\n\n".join(block for block in re.split(r"\n\s*\n", log.strip()) if not re.match(noise, block))
    return re.sub(rf" at line \d+ of ({_OURS})", "", text)


def messages(log: str, *, is_first: bool) -> list[str]:
    """Those of a tidied log. A module's later images leave its static kernels unused, which is no fault."""
    unused = r'function ".*" was declared but never referenced'
    return [each for each in log.split("\n\n") if each and (is_first or not re.search(unused, each))]


def _unescape(found: re.Match[str]) -> str:
    """NVRTC spells the bytes of a path's non-ASCII letters in octal."""
    try:
        return bytes(int(digits, 8) for digits in found[0].split("\\")[1:]).decode()
    except UnicodeDecodeError:
        return found[0]


def rejection(name: str, log: str) -> Rejected:
    """The error for a failed compile of the source called `name`, from its tidied log."""
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, log)]
    in_source = bool(re.search(r"(?i)\b(error|fatal)( #[\w-]+)? *:", log))
    return Rejected("\n".join([f"{name} did not compile:", log, *hints]), in_source)
