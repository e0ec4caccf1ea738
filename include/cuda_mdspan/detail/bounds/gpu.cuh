// Bounds checks on the GPU. The first thread to fail fills in the record, and
// cuda_mdspan/_targets/gpu/bounds.py reads it.
#pragma once

#include <cuda_mdspan/detail/bounds/checks.cuh>

namespace cuda_mdspan::detail {

struct gpu_failure {
  static constexpr unsigned max_rank = 32;
  unsigned kind, rank, block[3], thread[3];
  long long found[max_rank], extents[max_rank];
  call_log calls;
};

} // namespace cuda_mdspan::detail

extern "C" {
#ifdef CUDA_MDSPAN_LINKED
extern __device__ cuda_mdspan::detail::gpu_failure cuda_mdspan_failure;
#else
__device__ cuda_mdspan::detail::gpu_failure cuda_mdspan_failure;
#endif
}

__device__ inline cuda_mdspan::detail::call_log& cuda_mdspan::detail::current_call_log() {
  return cuda_mdspan_failure.calls;
}

// A trap or a failed assertion would take the whole context with it, so the thread just leaves.
__device__ inline void cuda_mdspan::detail::report_fault(fault kind, unsigned rank, const long long* found,
                                                         const long long* extents) {
  gpu_failure& record = cuda_mdspan_failure;
  if (atomicCAS(&record.kind, 0u, static_cast<unsigned>(kind)) == 0) {
    record.rank = rank < gpu_failure::max_rank ? rank : gpu_failure::max_rank;
    record.block[0] = blockIdx.x, record.block[1] = blockIdx.y, record.block[2] = blockIdx.z;
    record.thread[0] = threadIdx.x, record.thread[1] = threadIdx.y, record.thread[2] = threadIdx.z;
    for (unsigned r = 0; r != record.rank; ++r) {
      record.found[r] = found[r], record.extents[r] = extents[r];
    }
  }
  asm volatile("exit;" ::: "memory");
}
