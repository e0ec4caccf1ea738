"""What the launch path declares by hand of the driver agrees with cuda.h."""

import re
import subprocess
from pathlib import Path

from cuda_mdspan._compile.headers import find_headers

API = Path(__file__).parents[3] / "cuda_mdspan/_launch/driver/api.pxi"

PRELUDE = """
#include <cassert>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <cudaTypedefs.h>
using Handle = uintptr_t;
using Stream = Handle;
template <class T> constexpr size_t size_of() {
  if constexpr (std::is_void_v<T> || std::is_function_v<T>) return 0; else return sizeof(T);
}
// What a function writes through a pointer must fit too. Handles point to types that have no size.
template <class A, class B> constexpr bool alike() {
  if constexpr (std::is_pointer_v<A> && !std::is_void_v<std::remove_pointer_t<A>>)
    return size_of<std::remove_pointer_t<A>>() == size_of<std::remove_pointer_t<B>>();
  return sizeof(A) == sizeof(B);
}
template <class... A, class... B> constexpr bool same_call(int (*)(A...), CUresult (*)(B...)) {
  return (alike<A, B>() && ...);
}
"""


def test_each_declaration_agrees_with_cuda_h(tmp_path):
    text, folder = API.read_text(), find_headers("cudart")
    versions = re.findall(r"PFN_(cu\w+?)_v(\d+)\)", Path(folder, "cudaTypedefs.h").read_text())
    ours, checks = "", []
    for name, value in re.findall(r"(?m)^    (CU\w+) = (\d+)$", text):
        checks.append(f"(uintptr_t){name} == {value}")
    for name, body in re.findall(r"cdef struct (CU\w+):\n((?:    .*\n)+)", text):
        ours += f"struct {name} {{ {body.replace(chr(10), ';')} }};\n"
        checks.append(f"sizeof(ours::{name}) == sizeof({name})")
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,\n]", body):
            checks.append(f"offsetof(ours::{name}, {field}) == offsetof({name}, {field})")
    functions = re.findall(r"int \(\*(cu\w+)\)(\(.*\))", text)
    for name, parameters in functions:
        # The driver hands out the newest version that is not newer than the one we ask for.
        version = max(int(number) for each, number in versions if each == name and int(number) <= 12060)
        ours += f"int (*{name}_ours){parameters};\n"
        checks.append(f"same_call(ours::{name}_ours, PFN_{name}_v{version}())")
    assert len(functions) == text.count("(*cu")
    assert len(re.findall(r"(?m)^    CU\w+ = ", text)) == sum(check.startswith("(") for check in checks) > 0
    body = "".join(f"assert({check});\n" for check in checks)
    (tmp_path / "check.cpp").write_text(f"{PRELUDE}namespace ours {{\n{ours}}}\nint main() {{\n{body}}}")
    for command in (["c++", "-std=c++17", "-I", folder, "check.cpp", "-o", "check"], ["./check"]):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
