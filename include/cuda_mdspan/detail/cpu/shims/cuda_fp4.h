// CUDA's header includes the wider types by a path that misses their shims.
#pragma once

#include <cuda_fp6.h>
#include_next <cuda_fp4.h>
