"""The host compiler's messages, with what concerns our own generated code taken out."""

import re

from cuda_mdspan._compile import diagnostics
from cuda_mdspan._reflect.reflection import PROBE_FILE

_WAY_OUT = "Use target='cuda', or put another way under #ifdef CUDA_MDSPAN_CPU."
_HINTS = {
    r"Assembler messages|<inline asm>|error: .*(\basm\b|constraint ['\d]|invalid % escape)": (
        f"The CPU target cannot run inline PTX. {_WAY_OUT}"
    ),
    r"'(__\w+|tex\w+|surf\w+)' was not declared|undeclared identifier '(__|tex|surf)": (
        f"If that is a function of CUDA's, the CPU target does not have it. {_WAY_OUT}"
    ),
}


def tidy(log: str) -> str:
    """The log without the trail of our own includes, and without totals."""
    noise = r"(In file included| +) from .*(<command.line>|<built-in>|/\.prefix\.h)|\d+ \w+.* generated\.$"
    noise += rf"|{PROBE_FILE}:[\d:]+ +(required from|note: )"
    return "\n".join(line for line in log.splitlines() if not re.match(noise, line)).strip()


def rejection(name: str, whole_log: str) -> diagnostics.Rejected:
    log = tidy(whole_log)
    # What follows one of our #error lines only comes of it.
    if unsupported := re.search(r"error: .*?(The CPU target cannot run [\w ]+\.)", log):
        log = f"{log[: unsupported.end()]}\n{_WAY_OUT}"
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, log)]
    error = diagnostics.rejection(name, "\n".join([log, *hints]), whole_log)
    faults = [line for line in log.splitlines() if re.search(r"\b[Ee]rror: ", line)]
    error.in_source = not faults or not all(line.startswith(PROBE_FILE) for line in faults)
    return error
