"""The host compiler's flags for a module's options."""

from typing import Any

from cuda_mdspan._compile.macros import early_macros, listed
from cuda_mdspan._compile.options import Options
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._targets.cpu.compiler import Compiler

_ALWAYS = (
    "-fPIC",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-ffp-contract=off",
    "-fstack-clash-protection",
    "-fdiagnostics-color=never",
    "-Wno-attributes",
    "-Wno-psabi",
    "-Wno-narrowing",
    "-Wno-register",
    "-Wno-return-type",  # A function that does run off its end fails the launch.
)
_GCC = (
    "-fno-gnu-unique",  # Each module has its own copy of an inline variable.
    "-fno-extern-tls-init",  # `extern __shared__` in a template has no initialiser to call.
    # A static variable stays, and is really read, although only set_global ever writes it.
    "-fno-toplevel-reorder",
    "-fno-ipa-reference-addressable",
    "-fno-thread-jumps",  # Lanes that take different copies of one __activemask would not find each other.
    "-fmax-errors=10",
)
_SANITIZER = (
    "-DCUDA_MDSPAN_SANITIZER",
    # Only the calls before each access are wanted. The sanitizer defines them.
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
    "-Wno-tsan",
    "-fno-plt",
    # detail/cpu/sanitizer/copies.cuh defines these.
    *(f"-fno-builtin-{name}" for name in ("memcpy", "memmove", "memset")),
    "-U_FORTIFY_SOURCE",
    # These would move an access, or add one that the source does not make.
    *(f"-fno-{name}" for name in ("tree-loop-im", "tree-sink", "tree-cselim", "ssa-phiopt")),
)
_CLANG = ("-ferror-limit=10", "-Wno-pass-failed", "-Wno-unknown-attributes", "-fstandalone-debug")


def base_flags(compiler: Compiler, options: Options) -> list[str]:
    checks = "integer-divide-by-zero,return" + ",bounds" * options["check_bounds"]
    # Nothing stops an optimising clang from folding a static variable. Above -O1, gcc merges the failure
    # paths of different lines.
    optimise = not (options.get("debug") or compiler.is_clang)
    return [
        f"-std={options['std']}",
        "-O1" if optimise else "-O0",
        "-gdwarf-4",  # addr2line takes the wrong file from version 5.
        "-g2" if options.get("debug") else "-g1",  # Failures name their line, so lineinfo is always on.
        f"-fsanitize={checks}",
        f"-fno-sanitize-recover={checks}",
        *_ALWAYS,
        *(_CLANG if compiler.is_clang else _GCC),
        *(_SANITIZER if options["sanitize"] else ()),
        *["-w"] * bool(options.get("disable_warnings")),
    ]


def macro_flags(options: Options) -> list[str]:
    """List the -D and -U flags, which are for the macros that may change the meaning of a header."""
    return [
        *(f"-D{text}" for text in _texts("define_macro", [macro.text for macro in early_macros(options)])),
        *(f"-U{name}" for name in _texts("undefine_macro", listed(options, "undefine_macro"))),
    ]


def pre_include_flags(options: Options) -> list[str]:
    paths = _texts("pre_include", listed(options, "pre_include"))
    # A word that starts with @ would be read as a file of more flags.
    return [word for path in paths for word in ("-include", f"./{path}" if path.startswith("@") else path)]


def _texts(option: str, items: list[Any]) -> list[str]:
    if not all(isinstance(item, str) and item for item in items):
        raise ArgumentError(f"The option {option} must be text, or a list of texts, not {items!r}.")
    return items
