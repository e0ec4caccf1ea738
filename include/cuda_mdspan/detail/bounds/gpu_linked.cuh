// Bounds checks in a linked source, which reports to the record of the module's own.
#pragma once

#define CUDA_MDSPAN_LINKED
#include <cuda_mdspan/detail/bounds/gpu.cuh>
