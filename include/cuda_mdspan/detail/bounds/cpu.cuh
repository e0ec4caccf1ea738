// Bounds checks on the CPU. The first failure ends the launch.
#pragma once

#include <cuda_mdspan/detail/bounds/checks.cuh>
#include <cuda_mdspan/detail/cpu/runtime.cuh>

[[gnu::always_inline]] inline void cuda_mdspan::detail::report_fault(fault kind, unsigned rank,
                                                                     const long long* found,
                                                                     const long long* extents) {
  cpu::cuda_mdspan_fail(kind == fault::bad_index ? cpu::failure::bad_index : cpu::failure::mismatched_extents,
                        rank, found, extents);
}
