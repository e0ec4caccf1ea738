// Comes before the user's source on the CPU target, and gives a host compiler what NVRTC has built in.
#pragma once

// CUDA has these types from 12.8 on. CCCL would take our shim for the real header.
#if !__has_include(<cuda_fp6.hpp>)
#define CCCL_DISABLE_NVFP6_SUPPORT
#endif

#include <cuda_mdspan/detail/cpu/keywords.cuh>
#include <cuda_mdspan/detail/cpu/atomics.cuh>
#include <cuda_mdspan/detail/cpu/invoke.cuh>
#include <cuda_mdspan/detail/cpu/math.cuh>
#include <cuda_mdspan/detail/cpu/synchronize.cuh>
#include <cuda_mdspan/detail/cpu/textures.cuh>
