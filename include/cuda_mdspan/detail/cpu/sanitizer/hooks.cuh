// What a sanitized kernel tells the sanitizer, beyond the calls that -fsanitize=thread adds.
#pragma once

#include <stddef.h>

namespace cuda_mdspan::detail::cpu {

// The traits of an access. cuda_mdspan/_targets/cpu/sanitizer/findings.py repeats them.
enum access : unsigned {
  reads = 1,
  writes = 2,
  is_atomic = 4,
  is_volatile = 8,
  is_for_block = 16, // Only its own block is in its scope.
  compares = 32,     // It is a minimum or a maximum.
  swaps = 64,        // It is a compare-and-swap.
};

#pragma GCC visibility push(default)
extern "C" {
// Announces one of CUDA's atomics.
void cuda_mdspan_update(const void* address, size_t size, unsigned traits) noexcept;
// Announces that a thread has seen an atomic's old value, and returns true. It is called pure so that it goes
// where that value is unused. There a GPU runs a reduction, from which the thread learns nothing.
[[gnu::pure]] bool cuda_mdspan_observe(const void* address, size_t size) noexcept;
void* cuda_mdspan_move(void* to, const void* from, size_t size) noexcept;
void* cuda_mdspan_fill(void* to, int value, size_t size) noexcept;
}
#pragma GCC visibility pop

} // namespace cuda_mdspan::detail::cpu
