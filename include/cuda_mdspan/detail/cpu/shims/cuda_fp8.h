// CUDA's header includes the 16-bit types by a path that misses their shims.
#pragma once

#include <cuda_bf16.h>
#include_next <cuda_fp8.h>
