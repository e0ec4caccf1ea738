// The sanitizer's library. It defines what -fsanitize=thread calls, so the compiler's own is never loaded.
// cuda_mdspan/_targets/cpu/sanitizer/library.py compiles it once, and calls it.
#pragma once

#include <cuda_mdspan/detail/cpu/sanitizer/sanitizer.h>

namespace cuda_mdspan::detail::cpu {

// Inlined into a hook, it finds the kernel's call of that hook. Constructors may run outside any launch.
[[gnu::always_inline]] inline void announce(const volatile void* address, std::size_t size, unsigned traits) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  if (at - reinterpret_cast<std::uintptr_t>(__builtin_dwarf_cfa()) >= stack_headroom && sanitizer::running) {
    sanitizer::running->access(at, size, traits,
                               reinterpret_cast<std::uintptr_t>(__builtin_return_address(0)) - 1);
  }
}

inline void observe(const volatile void* address, std::size_t size) {
  if (sanitizer::running) {
    sanitizer::running->observe(reinterpret_cast<std::uintptr_t>(address), size);
  }
}

inline void fence(int order, bool is_for_block = false) {
  if (sanitizer::running && order >= __ATOMIC_RELEASE) {
    sanitizer::running->fence(is_for_block);
  }
}

// An operation of cuda::atomic_ref or its kin. Its scope is lost on the host, and counts as the device.
[[gnu::always_inline]] inline void announce_atomic(const volatile void* address, std::size_t size,
                                                   unsigned traits, int order) {
  fence(order);
  announce(address, size, traits | is_atomic);
  observe(address, size);
}

#define CUDA_MDSPAN_ACCESSES(size)                                                                           \
  void __tsan_read##size(void* at) { announce(at, size, reads); }                                            \
  void __tsan_write##size(void* at) { announce(at, size, writes); }                                          \
  void __tsan_volatile_read##size(void* at) { announce(at, size, reads | is_volatile), observe(at, size); }  \
  void __tsan_volatile_write##size(void* at) { announce(at, size, writes | is_volatile); }

#define CUDA_MDSPAN_UPDATE(bits, name, builtin, traits)                                                      \
  std::uint##bits##_t __tsan_atomic##bits##_##name(std::uint##bits##_t* at, std::uint##bits##_t value,       \
                                                   int order) {                                              \
    return announce_atomic(at, sizeof value, traits, order), builtin(at, value, __ATOMIC_SEQ_CST);           \
  }

#define CUDA_MDSPAN_COMPARE(bits, strength)                                                                  \
  bool __tsan_atomic##bits##_compare_exchange_##strength(                                                    \
      std::uint##bits##_t* at, std::uint##bits##_t* expected, std::uint##bits##_t value, int order, int) {   \
    announce_atomic(at, sizeof value, reads | writes | swaps, order);                                        \
    return __atomic_compare_exchange_n(at, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);      \
  }

#define CUDA_MDSPAN_ATOMICS(bits)                                                                            \
  std::uint##bits##_t __tsan_atomic##bits##_load(const std::uint##bits##_t* at, int) {                       \
    return announce_atomic(at, sizeof *at, reads, __ATOMIC_RELAXED), __atomic_load_n(at, __ATOMIC_SEQ_CST);  \
  }                                                                                                          \
  void __tsan_atomic##bits##_store(std::uint##bits##_t* at, std::uint##bits##_t value, int order) {          \
    fence(order), announce(at, sizeof value, writes | is_atomic);                                            \
    __atomic_store_n(at, value, __ATOMIC_SEQ_CST);                                                           \
  }                                                                                                          \
  CUDA_MDSPAN_UPDATE(bits, exchange, __atomic_exchange_n, writes)                                            \
  CUDA_MDSPAN_UPDATE(bits, fetch_add, __atomic_fetch_add, reads | writes)                                    \
  CUDA_MDSPAN_UPDATE(bits, fetch_sub, __atomic_fetch_sub, reads | writes)                                    \
  CUDA_MDSPAN_UPDATE(bits, fetch_and, __atomic_fetch_and, reads | writes)                                    \
  CUDA_MDSPAN_UPDATE(bits, fetch_or, __atomic_fetch_or, reads | writes)                                      \
  CUDA_MDSPAN_UPDATE(bits, fetch_xor, __atomic_fetch_xor, reads | writes)                                    \
  CUDA_MDSPAN_COMPARE(bits, strong) CUDA_MDSPAN_COMPARE(bits, weak)

#pragma GCC visibility push(default)
extern "C" {

// Null if there is no memory for it.
sanitizer* cuda_mdspan_new_sanitizer(const area* areas, std::size_t count, std::uintptr_t kernel,
                                     unsigned threads) try {
  return new sanitizer(areas, count, kernel, threads);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void cuda_mdspan_end_sanitizer(sanitizer* self, bool is_whole, finding* found) {
  *found = self->conclude(is_whole);
  delete self;
}

void cuda_mdspan_update(const void* address, std::size_t size, unsigned traits) noexcept {
  announce(address, size, traits | is_atomic);
}

bool cuda_mdspan_observe(const void* address, std::size_t size) noexcept {
  return observe(address, size), true;
}

void* cuda_mdspan_move(void* to, const void* from, std::size_t size) noexcept {
  announce(from, size, reads), announce(to, size, writes);
  return std::memmove(to, from, size);
}

void* cuda_mdspan_fill(void* to, int value, std::size_t size) noexcept {
  announce(to, size, writes);
  return std::memset(to, value, size);
}

CUDA_MDSPAN_ACCESSES(1)
CUDA_MDSPAN_ACCESSES(2)
CUDA_MDSPAN_ACCESSES(4)
CUDA_MDSPAN_ACCESSES(8)
CUDA_MDSPAN_ACCESSES(16)
CUDA_MDSPAN_ATOMICS(8)
CUDA_MDSPAN_ATOMICS(16)
CUDA_MDSPAN_ATOMICS(32)
CUDA_MDSPAN_ATOMICS(64)

void __tsan_read_range(void* at, std::size_t size) { announce(at, size, reads); }
void __tsan_write_range(void* at, std::size_t size) { announce(at, size, writes); }
void __tsan_vptr_update(void* at, void*) { announce(at, sizeof(void*), writes); }
void __tsan_atomic_thread_fence(int order) { fence(order); }
void __tsan_atomic_signal_fence(int order) { fence(order, true); } // This is __threadfence_block.
void __tsan_init() {}

// The linker sends a kernel's malloc, new and delete here. It lets the other forms of those be these.
void* __wrap_malloc(std::size_t size) { return device_heap::allocate(size); }
void __wrap_free(void* start) { device_heap::free(start); }
[[gnu::alias("__wrap_malloc")]] void* __wrap__Znwm(std::size_t);
[[gnu::alias("__wrap_malloc")]] void* __wrap__Znam(std::size_t);
[[gnu::alias("__wrap_free")]] void __wrap__ZdlPv(void*);
[[gnu::alias("__wrap_free")]] void __wrap__ZdaPv(void*);
[[gnu::alias("__wrap_free")]] void __wrap__ZdlPvm(void*);
[[gnu::alias("__wrap_free")]] void __wrap__ZdaPvm(void*);
// CCCL throws on the host where it traps on the device, and an exception lies in no area.
void __wrap___cxa_allocate_exception(std::size_t) { cuda_mdspan_fail(failure::trap); }
}
#pragma GCC visibility pop

} // namespace cuda_mdspan::detail::cpu
