"""Kernels whose signatures say how their arrays' shapes go together."""

from support import HEADER, module

SOURCE = (
    HEADER
    + """
__global__ void add(shaped<const float, 'n'> x, shaped<const float, 'n'> y, shaped<float, 'n'> out) {
  transform(out, [](float p, float q) { return p + q; }, x, y);
}
__global__ void accumulate(shaped<const float, 'n'> x, shaped<float, 'n'> total) {
  for_each_index(x.extents(), [&](auto i) { total(i) += x(i); });
}
__global__ void matmul(shaped<const float, 'm', 'k'> a, shaped<const float, 'k', 'n'> b,
                       c_shaped<float, 'm', 'n'> c) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= c.extent(0) || j >= c.extent(1)) return;
  float sum = 0;
  for (int k = 0; k < a.extent(1); ++k) sum += a(i, k) * b(k, j);
  c(i, j) = sum;
}
__global__ void green(shaped<const float, 'h', 'w', 3> image, shaped<float, 'h', 'w'> out) {
  for_each_index(out.extents(), [&](auto i, auto j) { out(i, j) = image(i, j, 1); });
}
__global__ void square(shaped<const float, 'n', 'n'> a) {}
__global__ void same_width(shaped<const float, '_', 'n'> a, shaped<const float, '_', 'n'> b) {}
__global__ void swap_xy(shaped<const float2, 'n'> points, shaped<float2, 'n'> out) {
  for_each_index(out.extents(), [&](auto i) { out(i) = {points(i).y, points(i).x}; });
}
__global__ void split(shaped<int, 'n'> whole, shaped<const float, 'n'> x, shaped<double, 'n'> rest) {
  for_each_index(x.extents(), [&](auto i) { whole(i) = x(i), rest(i) = x(i) - whole(i); });
}
__global__ void to_columns(view<const float, 2> x, f_view<float, 2> out) {
  for_each_index(out.extents(), [&](auto i, auto j) { out(i, j) = x(i, j); });
}
__global__ void saxpy(float a, const float* x, float* y, int n) {
  if (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n) y[i] += a * x[i];
}
__global__ void geometry(shaped<const float, 'm', 'n'> x, unsigned* out) {
  if (threadIdx.x + threadIdx.y + threadIdx.z + blockIdx.x + blockIdx.y + blockIdx.z == 0) {
    out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
    out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
  }
}
template <class T, class U> __global__ void cast(shaped<const T, 'n'> x, shaped<U, 'n'> y) {
  for_each_index(y.extents(), [&](auto i) { y(i) = x(i); });
}
template <class T> __global__ void scale(shaped<const T, 'n'> x, T factor, shaped<T, 'n'> y) {
  for_each_index(y.extents(), [&](auto i) { y(i) = factor * x(i); });
}
template <class T, size_t Rank>
__global__ void weigh(view<const T, Rank> x, view<const T, 1> w, view<T, Rank> y) {
  for_each_index(y.extents(), [&](auto... i) {
    const long long index[] = {i...};
    y(i...) = x(i...) * w(index[Rank - 1]);
  });
}
"""
)
COUNTED = {"x": "n", "y": "n"}
WEIGHED = {"x": "... width", "w": "width", "y": "... width"}


def kernel(name, target="cuda", **keywords):
    return module(SOURCE, target).get_kernel(name, **keywords)
