// Wide accesses, for arrays that are dense and aligned.
#pragma once

#include <cuda_mdspan/detail/algorithms/for_each_index.cuh>

namespace cuda_mdspan::detail {

template <class T>
inline constexpr bool is_packable = (sizeof(T) & (sizeof(T) - 1)) == 0 && sizeof(T) <= 16 &&
                                    cuda::std::is_trivially_copyable_v<T> && !cuda::std::is_volatile_v<T>;

// As many elements as make 16 bytes of the widest type.
template <class... T>
CUDA_MDSPAN_INLINE constexpr int pack_width() {
  int width = (is_packable<T> && ...) ? 16 : 1;
  ((width = width * sizeof(T) > 16 && width > 1 ? 16 / sizeof(T) : width), ...);
  return width;
}

template <class T, int Width>
struct alignas(Width > 1 ? Width * sizeof(T) : alignof(T)) pack {
  cuda::std::remove_cv_t<T> at[Width];
};

// The unit in which the GPU's caches move memory. A sector that is written in part is read from memory first.
inline constexpr int sector_bytes = 32;

template <class T>
inline constexpr int sector_length = is_packable<T> ? sector_bytes / sizeof(T) : 1;

template <class T>
CUDA_MDSPAN_INLINE int place_in_sector(T* address) {
  return reinterpret_cast<cuda::std::uintptr_t>(address) / sizeof(T) % sector_length<T>;
}

// Asks for the memory there to be brought into the L2 cache. Unlike a load, this holds no register.
template <class T>
CUDA_MDSPAN_INLINE void prefetch_line([[maybe_unused]] T* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L2 [%0];" ::"l"(address));
#endif
}

template <class... T>
inline constexpr bool are_narrow = ((sizeof(T) < 4) && ...);

// How many narrow elements make a word of 4 bytes.
template <class T>
inline constexpr int word_length =
    is_packable<T> && sizeof(T) < 4 && alignof(T) == sizeof(T) ? 4 / sizeof(T) : 1;

template <class T, cuda::std::size_t... Places>
CUDA_MDSPAN_INLINE pack<T, sizeof...(Places)> repeat(T& value, cuda::std::index_sequence<Places...>) {
  return {{(static_cast<void>(Places), value)...}};
}

template <int Width, class T, class F, class... Packs>
CUDA_MDSPAN_INLINE pack<T, Width> apply_to_packs(F& f, const Packs... in) {
  pack<T, Width> result;
#pragma unroll
  for (int i = 0; i < Width; ++i) {
    result.at[i] = f(in.at[i]...);
  }
  return result;
}

template <int Width, class T, class Op, class F, class... Packs>
CUDA_MDSPAN_INLINE T reduce_packs(Op& op, F& f, const Packs... in) {
  T total = f(in.at[0]...);
#pragma unroll
  for (int i = 1; i < Width; ++i) {
    total = op(total, static_cast<T>(f(in.at[i]...)));
  }
  return total;
}

template <int Width, class T>
CUDA_MDSPAN_INLINE bool is_aligned(T* address) {
  return reinterpret_cast<cuda::std::uintptr_t>(address) % alignof(pack<T, Width>) == 0;
}

// How many elements come before the first aligned pack.
template <int Width, class T>
CUDA_MDSPAN_INLINE unsigned head_length(T* address) {
  return (0 - reinterpret_cast<cuda::std::uintptr_t>(address) / sizeof(T)) % Width;
}

// Whether the packs of dense arrays begin at the same element in all of them.
template <class Lead, class... Others>
CUDA_MDSPAN_INLINE bool align_together(Lead* lead, Others*... others) {
  constexpr int width = pack_width<Lead, Others...>();
  const unsigned head = head_length<width>(lead);
  return (is_aligned<width>(lead + head) && ... && is_aligned<width>(others + head));
}

template <int Width, class T>
CUDA_MDSPAN_INLINE pack<T, Width> load_pack(T* base, count_t index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const pack<T, Width>*>(const_cast<cuda::std::remove_cv_t<T>*>(base))[index];
#else
  union copy { // A host compiler holds us to the aliasing rules.
    pack<T, Width> value;
    copy() {}
  } loaded;
  __builtin_memcpy(static_cast<void*>(&loaded), const_cast<cuda::std::remove_cv_t<T>*>(base) + index * Width,
                   sizeof(loaded));
  return loaded.value;
#endif
}

// Loads packs that lie `step` elements apart.
template <int Width, class T, cuda::std::size_t... Places>
CUDA_MDSPAN_INLINE cuda::std::array<pack<T, Width>, sizeof...(Places)>
load_rows(T* corner, int step, cuda::std::index_sequence<Places...>) {
  return {{load_pack<Width>(corner + int{Places} * step, 0)...}};
}

template <int Width, class T>
CUDA_MDSPAN_INLINE void store_pack(T* base, count_t index, const pack<T, Width>& value) {
#ifdef __CUDA_ARCH__
  reinterpret_cast<pack<T, Width>*>(const_cast<cuda::std::remove_cv_t<T>*>(base))[index] = value;
#else
  __builtin_memcpy(const_cast<cuda::std::remove_cv_t<T>*>(base) + index * Width, &value, sizeof(value));
#endif
}

} // namespace cuda_mdspan::detail
