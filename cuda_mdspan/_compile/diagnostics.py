"""The compiler's messages, with what concerns our own generated code taken out."""

import re
from collections.abc import Sequence

from cuda_mdspan._compile.headers import OPTIONAL_PARTS
from cuda_mdspan._compile.toolkit import cuda_major
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._reflect.reflection import FIRST_LINE, PROBE_FILE

_OURS = f"{PROBE_FILE}|__nv_name_map"

HOST_CODE = (
    "Host code, such as a function that launches a kernel or calls CUDA's runtime, cannot be compiled here. "
    "Put it between #ifndef __CUDACC_RTC__ and #endif."
)


def _not_found(start: str) -> str:
    """As NVRTC, g++ and clang++ say it of a header."""
    return rf"cannot open source file \"{start}|error: {start}\S*: No such file|'{start}\S* file not found"


_HINTS = {
    _not_found("cupy/"): (
        "That header comes with CuPy: run `pip install cupy-cuda$MAJORx`. Or do without: for "
        "<cupy/complex.cuh> include <cuda/std/complex> and use cuda::std::complex."
    ),
    **{
        _not_found(start): f"Run `pip install 'cuda-toolkit[{part}]==$MAJOR.*'`, or set CUDA_HOME."
        for start, part in OPTIONAL_PARTS.items()
    },
    r'cannot open source file "(atomic|barrier|bit|chrono|concepts|iterator|(md)?span|ratio|variant)"': (
        "NVRTC has no host headers. That part of the C++ library is under <cuda/std/...>, in cuda::std."
    ),
    r'cannot open source file "(fstream|map|memory|random|set|stdexcept|string|thread|unistd\.h|vector)"': (
        "That header is for host code, which NVRTC does not compile. Put both under #ifndef __CUDACC_RTC__."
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
    r'"(__half|half|__nv_bfloat16)" is undefined': "Include <cuda_fp16.h> or <cuda_bf16.h>.",
    r"cuda_mdspan/detail/[\w/]+\.cuh\(\d+\): error: expected": (
        "A macro may be at fault. Include <cuda_mdspan/mdspan.cuh> before you define your own."
    ),
    r"'(wgmma|setmaxnreg)[^']*' not supported on": (
        "Only Hopper GPUs have that instruction, and only with the option {'arch': 'sm_90a'}."
    ),
    r"'(tcgen05|\.block_scale|\.kind::)[^']*' not supported on": (
        "Only some Blackwell GPUs have that instruction, and only if `arch` names one with a final 'a', "
        "as {'arch': 'sm_100a'} does."
    ),
    r"texture is not a template|'texture' does not name a type": (
        "CUDA 12 removed texture references. Take a cudaTextureObject_t parameter, and pass a cm.Texture."
    ),
    r"Unresolved extern function": "Pass the source or the code that defines it in link=[...].",
    r"requires separate compilation mode|device-side kernel launch could not": (
        "For kernels that launch kernels, add the flag -rdc=true."
    ),
    r'"cu(da)?[A-Z]\w+" is undefined|\'cu(da)?[A-Z]\w+\' was not declared|identifier \'cu(da)?[A-Z]'
    r"|a __host__ function is not allowed|kernel launch could not|that launches kernels": HOST_CODE,
    r"without execution space annotations": "Mark a kernel __global__, and what it calls __device__.",
}


class Rejected(CompileError):
    """The compiler ran, and rejected the code. `in_source` is false if only our questions were at fault.

    `faults` has the number of each question that has an error, and that error.
    """

    def __init__(self, message: str, in_source: bool = True, faults: Sequence[tuple[int, str]] = ()) -> None:
        super().__init__(message)
        self.in_source, self.faults = in_source, faults


def tidy(log: str) -> str:
    """An NVRTC log without remarks, totals, and the messages about our code and precompiled headers."""
    log = re.sub(r'(?m)^".*": \w+ precompiled header file ".*\n?', "", log.replace("\0", ""))
    log = re.sub(r"(?:\\[23][0-7]{2})+", _unescape, log)
    noise = (
        rf"({_OURS})\(|Remark: |\d+ (catastrophic )?errors? detected"
        r"|Warning #\d+-D: .*(precompiled header|PCH)"
        # libcu++ and CuPy define some of the standard's macros without asking whether they are defined.
        r"|.*/(cuda|cupy)/.*redefinition of macro .*/cuda_mdspan/detail/nvrtc/"
        r"|.*/cuda_mdspan/detail/nvrtc/.*redefinition of macro .*/(cuda|cupy)/"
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


def rejection(name: str, log: str, whole_log: str) -> Rejected:
    """The error for a failed compile of the source called `name`, from its `log` as it was tidied."""
    found = (hint for pattern, hint in _HINTS.items() if re.search(pattern, log))
    hints = [hint.replace("$MAJOR", str(cuda_major())) for hint in found]
    in_source = bool(re.search(r"(?i)\b(error|fatal)( #[\w-]+)? *:", log))
    errors = re.findall(rf"(?m)^\s*{PROBE_FILE}[(:](\d+)[\d:)]* error[^:]*: (.*)", whole_log)
    faults = [(int(line) - FIRST_LINE, text) for line, text in errors if int(line) >= FIRST_LINE]
    return Rejected("\n".join([f"{name} did not compile:", log, *hints]), in_source, faults)
