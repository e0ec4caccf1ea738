#include <cuda_mdspan/mdspan.cuh>

using namespace cuda_mdspan;

static_assert(cuda::std::is_trivially_copyable_v<view<float, 3>>);
static_assert(sizeof(view<float, 2, int>) == 8 + 4 * sizeof(int));
static_assert(cuda::std::is_convertible_v<c_view<float, 2>, view<const float, 2>>);
static_assert(!cuda::std::is_constructible_v<c_view<float, 2>, view<float, 2>>);
static_assert(layout_signed_stride::mapping<cuda::std::extents<int, 2, 3>>({}, {-3, 1})(1, 2) == -1);
static_assert(
    layout_signed_stride::mapping<cuda::std::extents<int, 2, 3>>({}, {-3, 1}).required_span_size() == 6);

__global__ void twice(view<const float, 2> x, view<float, 2> y, view<float, 0> total) {
  transform(y, [](float v) { return 2 * v; }, x);
  transform_reduce(total, [](float a, float b) { return a + b; }, 0, [](float v) { return v; }, x);
  for_each_index(y.extents(), [&](long i, long j) { subview(y, i, cuda::std::full_extent)(j) += 1; });
}

__global__ void halves(shaped<const float, 'n'>, shaped<float, cdiv(axis<'n'> - 1, 2)> y) { y(0) = 0; }

template <class>
constexpr bool is_mdspan = false;
template <class T, class Extents, class Layout, class Accessor>
constexpr bool is_mdspan<cuda::std::mdspan<T, Extents, Layout, Accessor>> = true;

using image = shaped<float, 'h', '_', 3>;
static_assert(is_mdspan<image> && cuda::std::is_trivially_copyable_v<image>);
static_assert(image::rank_dynamic() == 2 && image::static_extent(2) == 3);
static_assert(shaped<float, 'm', 109>::rank_dynamic() == 1, "109 is the code of 'm'");
static_assert(cuda::std::is_convertible_v<c_shaped<float, 'n', 3>, c_view<const float, 2>>);
static_assert(cuda::std::is_convertible_v<c_shaped<float, 'n', 3>, shaped<const float, 'i', 'j'>>);
static_assert(cuda::std::is_convertible_v<view<float, 1>, shaped<float, 'n'>>);
static_assert(cuda::std::is_convertible_v<shaped<float, 'm'>, shaped<float, 'n'>>);
static_assert(!cuda::std::is_constructible_v<c_view<float, 1>, shaped<float, 'n'>>);

template <class T>
__device__ T corner(view<T, 2> x) {
  return x(0, 0);
}
template <class T, class Extents, class Layout>
__device__ T first(const cuda::std::mdspan<T, Extents, Layout>& x) {
  return x(0, 0);
}

__global__ void named(shaped<const float, 'm', 'n'> x, c_shaped<float, 'm', 'n'> y, shaped<float> total) {
  transform(y, [](float v) { return v; }, x);
  c_shaped<float, 2, 2> made(y.data_handle());
  shaped<const float, 'm', 'n'> copy;
  copy = y;
  total() =
      corner(copy) + first(made) + subview(x, 0, 0)() + cuda::std::submdspan(y, 0, cuda::std::full_extent)[0];
}

// A host program makes its views itself.
void launch_on_row(view<float, 3> x, view<float, 0> total) {
  const auto plane = subview(x, 0, cuda::std::full_extent, cuda::std::full_extent);
  twice<<<1, 32>>>(plane, plane, total);
}
