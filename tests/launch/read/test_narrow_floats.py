"""Formats that NumPy has no name for."""

import pytest
from declared import PREAMBLE, Declared, Described, as_address
from dlpack_producers import CUDA, Producer
from support import needs_cuda

pytestmark = needs_cuda(12, 8)

FP4, E8M0, E5M2 = "const __nv_fp4x2_e2m1*", "const __nv_fp8_e8m0*", "view<const __nv_fp8_e5m2, 2>"
VIEWS = {FP4: "view<__nv_fp4x2_e2m1, 1>", E8M0: "view<__nv_fp8_e8m0, 1>"}
KERNELS = Declared(
    [FP4, E8M0, E5M2, *VIEWS.values(), "view<const __nv_fp8_e4m3, 2>", "const void*"],
    "#include <cuda_fp4.h>\n#include <cuda_fp8.h>\n" + PREAMBLE,
)
DLPACK_E5M2 = 12


@pytest.mark.parametrize(
    ("dtype", "own", "other"), [("float4_e2m1fn_x2", FP4, E8M0), ("float8_e8m0fnu", E8M0, FP4)]
)
def test_a_tensor_is_taken_by_its_cuda_type_and_by_void(torch, target, dtype, own, other):
    x = torch.zeros(8, dtype=torch.uint8, device=target).view(getattr(torch, dtype))
    for declared in (own, VIEWS[own], "const void*"):
        assert as_address(KERNELS.pack(declared, x)[:8]) == x.data_ptr()
    assert "argument 1" in KERNELS.refusal(other, x)


@pytest.mark.parametrize("stream", [None, 1])
def test_dlpack_names_the_type_of_an_interface_that_says_f1(stream):
    x = Producer(device_type=CUDA, code=DLPACK_E5M2, bits=8)
    vars(x).update(vars(Described((2, 3), typestr="<f1", address=4096, stream=stream)))
    for declared in (E5M2, "const void*"):
        assert as_address(KERNELS.pack(declared, x)[:8]) == 4096
    assert "e5m2" in KERNELS.refusal("view<const __nv_fp8_e4m3, 2>", x)


def test_void_takes_an_interface_that_says_f1_and_no_more():
    assert as_address(KERNELS.pack("const void*", Described((2, 3), typestr="<f1", address=4096))) == 4096
