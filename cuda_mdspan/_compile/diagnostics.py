"""The compiler's messages, with what concerns our own generated code taken out."""

import re

from cuda_mdspan._compile.reflection import PROBE_FILE
from cuda_mdspan._errors import CompileError

_OURS = f"{PROBE_FILE}|__nv_name_map"

_HINTS = {
    r'cannot open source file "cupy/|cupy/\S+: No such file|\'cupy/\S+ file not found': (
        "CuPy's headers belong to CuPy's own kernels. For <cupy/complex.cuh> include <cuda/std/complex> and "
        "use cuda::std::complex; for <cupy/carray.cuh> include <cuda_mdspan/mdspan.cuh> and use "
        "cuda_mdspan::view."
    ),
    r'cannot open source file "(c[a-z]+|std\w+\.h|math\.h|array|complex|limits|mdspan|span|tuple|type_traits)"': (
        "NVRTC has no host headers. printf and the math functions need none, and the C++ library is under "
        "<cuda/std/...>: for example <cuda/std/cstdint>, with cuda::std::int64_t."
    ),
    r'(?:"|\')cuda_mdspan(?:"|\')|followed by "::" must be a class or namespace name\n.*cuda_mdspan::': (
        "For cuda_mdspan::view, add #include <cuda_mdspan/mdspan.cuh>."
    ),
    r'"(__half|half|__nv_bfloat16)" is undefined': "Include <cuda_fp16.h> or <cuda_bf16.h>.",
    r"without execution space annotations": "Mark a kernel __global__, and what it calls __device__.",
}


class Rejected(CompileError):
    """The compiler ran, and rejected the code. `in_source` is false if only our question was at fault."""

    def __init__(self, message: str, in_source: bool = True) -> None:
        super().__init__(message)
        self.in_source = in_source


def tidy(log: str) -> str:
    """An NVRTC log without remarks, totals, and the messages about our code and precompiled headers."""
    blocks = re.split(r"\n\s*\n", log.replace("\0", "").strip())
    noise = rf"({_OURS})\(|Remark: |\d+ (catastrophic )?errors? detected|.*(precompiled header|PCH)"
    text = "\n\n".join(block for block in blocks if not re.match(noise, block))
    return re.sub(rf" at line \d+ of ({_OURS})", "", text)


def rejection(name: str, log: str) -> Rejected:
    """The error for a failed compile of the source called `name`, from its tidied log."""
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, log)]
    return Rejected("\n".join([f"{name} did not compile:", log, *hints]), in_source="error" in log)
