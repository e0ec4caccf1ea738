// Calls a kernel with the bytes that were packed for it.
#pragma once

#include <type_traits>
#include <utility>

#include <cuda_mdspan/detail/cpu/keywords.cuh>
#include <cuda_mdspan/detail/reflect/traits.cuh>

namespace cuda_mdspan::detail::cpu {

// The packed bytes need not have their type's alignment. The parentheses keep the sanitizer's macro out.
template <class T>
struct aligned_copy {
  alignas(T) unsigned char bytes[sizeof(T)];
  [[gnu::always_inline]] explicit aligned_copy(const void* from) {
    (__builtin_memcpy)(bytes, from, sizeof(T));
  }
  [[gnu::always_inline]] T& get() { return *reinterpret_cast<T*>(bytes); }
};

template <class Positions, class... Parameters>
struct call;
template <std::size_t... At, class... Parameters>
struct call<std::index_sequence<At...>, Parameters...> {
  CUDA_MDSPAN_UNWATCHED static void invoke(void (*kernel)(), [[maybe_unused]] void* const* arguments) {
    reinterpret_cast<void (*)(Parameters...)>(kernel)(
        static_cast<Parameters&&>(aligned_copy<std::remove_reference_t<Parameters>>(arguments[At]).get())...);
  }
};

template <class... Parameters>
constexpr invoker invoker_for(void (*)(Parameters...)) {
  if constexpr (sizeof...(Parameters) <= reflect::max_parameters) {
    return call<std::index_sequence_for<Parameters...>, Parameters...>::invoke;
  }
  return nullptr;
}

} // namespace cuda_mdspan::detail::cpu
