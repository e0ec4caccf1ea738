// CuPy's header, which takes a compiler with no CUDA version for one that has no cuda_fp16.h.
#pragma once

#pragma push_macro("__CUDACC_VER_MAJOR__")
#define __CUDACC_VER_MAJOR__ 13
#include_next <cupy/carray.cuh>
#pragma pop_macro("__CUDACC_VER_MAJOR__")
