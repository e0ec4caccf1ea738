// CUDA's header, and the functions that it keeps from a host compiler.
#pragma once

#include_next <cuda_fp16.h>

#include <cuda_mdspan/detail/cpu/half.cuh>

CUDA_MDSPAN_HALF(__half, __half2, __half)
