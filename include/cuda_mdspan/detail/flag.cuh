// The kernel that tests the flag of Graph.while_ and Graph.if_, so that users' kernels need no handle.
#pragma once

// The driver provides this. Its header, cuda_device_runtime_api.h, differs too much between versions.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

// An integer of any type is zero if all its bytes are.
extern "C" __global__ void cuda_mdspan_test_flag(const void* flag, unsigned long long size,
                                                 unsigned long long handle) {
  unsigned bits = 0;
#pragma unroll
  for (unsigned at = 0; at < sizeof(long long); ++at)
    bits |= at < size ? static_cast<const unsigned char*>(flag)[at] : 0;
  cudaGraphSetConditional(handle, bits != 0);
}
