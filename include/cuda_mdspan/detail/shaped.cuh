// mdspans whose axes have names. A launch checks that each name has one value.
#pragma once

#include <cuda_mdspan/detail/axis.cuh>
#include <cuda_mdspan/detail/view.cuh>

namespace cuda_mdspan {

/// `Layout`, with a name or an expression for each axis. '_' is no name.
template <class Layout, auto... Names>
struct layout_named {
  template <class Extents>
  using mapping = typename Layout::template mapping<Extents>;
};

namespace detail {

template <auto Axis, class Type = decltype(Axis)>
struct axis_of {
  static_assert(cuda::std::is_integral_v<Type> && static_cast<long long>(Axis) >= 0,
                "an axis is a character, such as 'n', an expression of axis<'n'>, or an integer that is not "
                "negative");
  static constexpr char name = '_';
  static constexpr cuda::std::size_t extent = Axis;
};
template <auto Axis>
struct axis_of<Axis, char> {
  static_assert(Axis == '_' || (Axis >= 'a' && Axis <= 'z') || (Axis >= 'A' && Axis <= 'Z'),
                "the name of an axis is a letter, or '_' for none");
  static constexpr char name = Axis;
  static constexpr cuda::std::size_t extent = cuda::std::dynamic_extent;
};
template <auto Axis>
struct axis_of<Axis, terms::term> {
  static constexpr terms::term name = Axis;
  static constexpr cuda::std::size_t extent = cuda::std::dynamic_extent;
};

template <class Name>
__host__ __device__ constexpr bool is_term(Name name, terms::term value) {
  return static_cast<terms::term>(name) == value;
}

template <class T, class Layout, auto... Axes>
using named_mdspan = cuda::std::mdspan<T, cuda::std::extents<cuda::std::int64_t, axis_of<Axes>::extent...>,
                                       layout_named<Layout, axis_of<Axes>::name...>>;

} // namespace detail

/// A view whose axes are names, expressions, static extents or '_', as in shaped<const float, 'h', 'w', 3>.
template <class T, auto... Axes>
using shaped = detail::named_mdspan<T, layout_signed_stride, Axes...>;

/// The same for a C-contiguous array.
template <class T, auto... Axes>
using c_shaped = detail::named_mdspan<T, cuda::std::layout_right, Axes...>;

} // namespace cuda_mdspan

// It derives from the mdspan without names, so that a function template can deduce a view from it.
template <class T, class Extents, class Layout, auto... Names, class Accessor>
class cuda::std::mdspan<T, Extents, cuda_mdspan::layout_named<Layout, Names...>, Accessor>
    : public cuda::std::mdspan<T, Extents, Layout, Accessor> {
  static_assert(sizeof...(Names) == Extents::rank(), "layout_named takes one name for each axis");
  // Not in `axis_of`, which also sees the made-up template arguments of reflect/pattern.cuh.
  static_assert(!(cuda_mdspan::detail::is_term(Names, cuda_mdspan::detail::terms::term::too_long) || ...),
                "this expression is too long for C++, which holds about six names and small numbers: "
                "write '_' for its axis, and give the expression to get_kernel in shapes=");
  static_assert(!(cuda_mdspan::detail::is_term(Names, cuda_mdspan::detail::terms::term::negative) || ...),
                "a number in an expression of axis<'n'> is negative: subtract a positive one");
  using unnamed = cuda::std::mdspan<T, Extents, Layout, Accessor>;

public:
  using named_layout_type = cuda_mdspan::layout_named<Layout, Names...>;

  using unnamed::unnamed;
  constexpr mdspan() = default;
  __host__ __device__ constexpr mdspan(const unnamed& other) : unnamed(other) {}
};
