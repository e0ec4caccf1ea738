// What a compiled kernel needs from the runner, which is one library that all modules share.
#pragma once

#include <cuda_mdspan/detail/bounds/faults.cuh>

namespace cuda_mdspan::detail {
struct footprint;
struct overlap_term;
} // namespace cuda_mdspan::detail

namespace cuda_mdspan::detail::cpu {

// cuda_mdspan/_targets/cpu/faults.py repeats these, and words them.
enum class failure : unsigned {
  none,
  // Every `fault` is a failure of the same number.
  bad_subscript = static_cast<unsigned>(fault::divergent_call) + 1,
  assertion,
  trap,
  division,
  missing_return,
  null_access,
  bad_access,
  stack_overflow,
  other_barrier,
  stuck_in_warp,
  not_in_mask,
  no_memory,
  shared_overrun,
  other_texture,
  finding, // The sanitizer has the details.
};

enum class warp_operation : unsigned {
  sync,    // only waits
  shuffle, // gives the value of the lane `argument`
  ballot,  // gives the lanes whose value is not zero
  match,   // gives the lanes whose value equals the caller's
  active,  // gives the lanes that reach the place `argument` through the same calls
};

struct tally {
  int threads, in_favour;
};

// Calls `kernel` with the values that `arguments` points to.
using invoker = void (*)(void (*kernel)(), void* const* arguments);

#pragma GCC visibility push(default)
extern "C" {
// Waits for every thread of the block that has not exited. `site` tells one barrier from another.
tally cuda_mdspan_barrier(int site, int line, int vote) noexcept;
// Waits for every lane in `mask` that has not exited.
unsigned long long cuda_mdspan_warp(warp_operation operation, unsigned mask, unsigned long long value,
                                    unsigned argument) noexcept;
call_log* cuda_mdspan_call_log() noexcept;
// `find_overlap`, which would otherwise be compiled again for every module.
bool cuda_mdspan_find_overlap(int rank, const long long* extents, const footprint& first,
                              const footprint& second, overlap_term* terms, long long* i,
                              long long* j) noexcept;
// Ends the launch.
[[noreturn]] void cuda_mdspan_fail(failure kind, unsigned rank = 0, const long long* found = nullptr,
                                   const long long* extents = nullptr) noexcept;
}
#pragma GCC visibility pop

} // namespace cuda_mdspan::detail::cpu
