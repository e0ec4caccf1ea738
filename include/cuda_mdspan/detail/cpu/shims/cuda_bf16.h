// CUDA's header, and the functions that it keeps from a host compiler.
#pragma once

#include <cuda_fp16.h>
#include_next <cuda_bf16.h>

#include <cuda_mdspan/detail/cpu/half.cuh>

CUDA_MDSPAN_HALF(__nv_bfloat16, __nv_bfloat162, __bfloat16)
