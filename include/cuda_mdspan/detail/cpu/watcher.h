// What the runner and the sanitizer, which is a library of its own, ask of each other.
#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_mdspan/detail/cpu/runtime.cuh>

namespace cuda_mdspan::detail::cpu {

struct dims {
  unsigned x, y, z;
};

// This much lies unused above each thread's stack. So what is no further above a frame is the thread's own.
inline constexpr std::size_t stack_headroom = 16 << 10;

// All but `start_block` are called on the stack of one of the block's threads, and so may end the launch.
class watcher {
public:
  virtual void start_block(std::uint64_t number) = 0;
  virtual void end_block() = 0;
  // A thread starts, or goes on after it has waited.
  virtual void resume(unsigned thread, const char* stack, std::size_t size) = 0;
  virtual void pass_barrier() = 0;
  // The lanes of `mask` have met at a __syncwarp.
  virtual void meet(unsigned warp, unsigned mask) = 0;
};

#pragma GCC visibility push(default)
extern "C" {
// Stops the calling thread for good. The launch ends when the block's others can go no further.
void cuda_mdspan_hold() noexcept;
// keywords.cuh declares these to kernels.
extern __thread dims threadIdx, blockIdx, blockDim, gridDim;
}
#pragma GCC visibility pop

} // namespace cuda_mdspan::detail::cpu
