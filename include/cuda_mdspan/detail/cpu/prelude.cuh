// Comes before the user's source on the CPU target, and gives a host compiler what NVRTC has built in.
#pragma once

#include <cuda_mdspan/detail/cpu/keywords.cuh>
#include <cuda_mdspan/detail/cpu/atomics.cuh>
#include <cuda_mdspan/detail/cpu/invoke.cuh>
#include <cuda_mdspan/detail/cpu/math.cuh>
#include <cuda_mdspan/detail/cpu/synchronize.cuh>
#include <cuda_mdspan/detail/cpu/textures.cuh>
