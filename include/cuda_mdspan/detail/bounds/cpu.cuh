// Bounds checks on the CPU. The first failure ends the launch.
#pragma once

#include <cuda_mdspan/detail/bounds/checks.cuh>
#include <cuda_mdspan/detail/cpu/runtime.cuh>

[[gnu::always_inline]] inline void cuda_mdspan::detail::report_fault(fault kind, unsigned rank,
                                                                     const long long* found,
                                                                     const long long* extents) {
  cpu::cuda_mdspan_fail(static_cast<cpu::failure>(kind), rank, found, extents);
}

inline cuda_mdspan::detail::call_log& cuda_mdspan::detail::current_call_log() {
  return *cpu::cuda_mdspan_call_log();
}
