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

// A host program makes its views itself.
void launch_on_row(view<float, 3> x, view<float, 0> total) {
  const auto plane = subview(x, 0, cuda::std::full_extent, cuda::std::full_extent);
  twice<<<1, 32>>>(plane, plane, total);
}
