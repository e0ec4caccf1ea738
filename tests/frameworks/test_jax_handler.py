"""XLA's handler: its declarations agree with c_api.h, and it trusts no buffer that it has not checked."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import stand_in
from jax_kernels import X, module

import cuda_mdspan as cm

jax = pytest.importorskip("jax")
API = Path(__file__).parents[2] / "cuda_mdspan/_launch/xla/api.h"


def compile_with_xla(folder, *arguments):
    command = ["c++", "-std=c++17", "-w", "-fpermissive", "-I", jax.ffi.include_dir(), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_declaration_agrees_with_c_api_h(tmp_path):
    text = API.read_text()
    checks = [f"xla_ffi::{name} == XLA_FFI_{name}" for name in re.findall(r"constexpr int (\w+)", text)]
    structs = re.findall(r"(?ms)^struct (\w+) \{\n(.*?)^\};", text)
    for name, body in structs:
        # This one's own name differs between versions.
        theirs = (
            "decltype(XLA_FFI_Metadata_Extension::extension_base)" if "Base" in name else f"XLA_FFI_{name}"
        )
        fields = [re.search(r"(\w+)(?:[\[;]|\)\()", line)[1] for line in body.splitlines()]
        for field in set(fields) - {"unused"}:
            checks.append(f"offsetof(xla_ffi::{name}, {field}) == offsetof({theirs}, {field})")
            checks.append(f"sizeof(xla_ffi::{name}::{field}) == sizeof({theirs}::{field})")
    assert len(structs) == text.count("\nstruct ") > 0
    body = "".join(f"static_assert({check});\n" for check in checks)
    (tmp_path / "check.cpp").write_text(f"#include <xla/ffi/api/c_api.h>\n{body}")
    compile_with_xla(tmp_path, "-include", API, "-fsyntax-only", "check.cpp")


def key_of(function, *args):
    (call,) = jax.make_jaxpr(function)(*args).eqns
    return dict(call.params["attributes"])["key"]


@pytest.mark.parametrize(
    ("shape", "results", "change", "message"),
    [
        ((4, 3), 1, 0, "another shape"),
        ((3, 4), 2, 0, "number of buffers"),
        ((3, 4), 1, 1 << 60, "has not traced"),
    ],
)
def test_a_program_that_differs_from_the_traced_one_fails(shape, results, change, message):
    key = key_of(lambda x: module("cpu").get_kernel("scale")[1, 1](x, 2.0, cm.output()), X)
    call = jax.ffi.ffi_call("cuda_mdspan", [jax.ShapeDtypeStruct(shape, X.dtype)] * results)
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.block_until_ready(call(jax.device_put(X, jax.devices("cpu")[0]), key=key + change))


@pytest.mark.stand_in
def test_each_gpu_gets_its_launch_on_xlas_stream(tmp_path, monkeypatch):
    """JAX has no back end on the stand-in, so xla_gpu.cpp calls the handler in its place."""
    from cuda_mdspan._frameworks import jax as operation

    jax.config.update("jax_platforms", "cpu")
    monkeypatch.setattr(operation, "_gpus", lambda: (0, 1))
    compile_with_xla(tmp_path, "-shared", "-fPIC", Path(__file__).with_name("xla_gpu.cpp"), "-o", "xla.so")
    call = ctypes.PyDLL(tmp_path / "xla.so").call
    call.argtypes, call.restype = [ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * 3], ctypes.c_char_p
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    handler = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(operation.xla_handler(True), None)
    kernel = module("cuda").get_kernel("through_shared")
    key = key_of(lambda x: kernel.forall("n", block=2, shmem_size=64 << 10)(x, cm.output()), X[0])
    assert not stand_in.launches()

    for device in (1, 0):
        stream, x, y = stand_in.new_stream(device), *(stand_in.DeviceArray(4, device) for _ in "xy")
        with stand_in.on(device):
            assert call(handler, key, int(stream.handle), x.address, y.address) is None
            stream.sync()
        (launch,) = stand_in.launches()
        assert (launch.device, launch.stream) == (device, int(stream.handle))
        assert (launch.grid, launch.block, launch.shared) == ([2, 1, 1], [2, 1, 1], 64 << 10)
        assert [np.frombuffer(each, np.int64).tolist() for each in launch.arguments] == [
            np.frombuffer(each, np.int64).tolist() for each in kernel.pack(x, y)
        ]

    assert b"less aligned" in call(handler, key, int(stream.handle), x.address + 1, y.address)
    assert b"one buffer for a result and" in call(handler, key, int(stream.handle), x.address, x.address)
    assert not stand_in.launches()
    stand_in.fault(700)
    assert b"has faulted" in call(handler, key, int(stream.handle), x.address, y.address)
