"""Kernels whose shapes follow from others, and kernels that take enums and template arguments."""

from support import HEADER, module

COMMON = f"""{HEADER}
#define EACH(n) for (long i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)
namespace edges {{ enum class Mode : signed char {{ clamp = -3, wrap = 5 }}; }}
"""
SOURCE = (
    COMMON
    + """
#include <cuda/std/optional>
__global__ void pool(shaped<const float, 'h', 'w'> x, c_shaped<float, axis<'h'> / 2, axis<'w'> / 2> y) {
  EACH(long(y.size())) {
    const long r = i / y.extent(1), c = i % y.extent(1);
    y(r, c) = x(2 * r, 2 * c) + x(2 * r, 2 * c + 1) + x(2 * r + 1, 2 * c) + x(2 * r + 1, 2 * c + 1);
  }
}
__global__ void correlate(shaped<const float, 'n'> x, shaped<const float, 'p'> f,
                          shaped<float, axis<'n'> - axis<'p'> + 1> y) {
  EACH(y.extent(0)) {
    float sum = 0;
    for (long k = 0; k < f.extent(0); ++k) sum += x(i + k) * f(k);
    y(i) = sum;
  }
}
struct Thinning {
  shaped<const float, 'n'> x;
  shaped<float, cdiv(axis<'n'>, axis<'k'>)> y;
  short k;
};
__global__ void thin(Thinning job) { EACH(job.y.extent(0)) job.y(i) = job.x(i * job.k); }
__global__ void partial_sums(const float* x, float* y, int n, int by) {
  EACH((n + by - 1) / by) {
    float sum = 0;
    for (long k = i * by; k < n && k < (i + 1) * by; ++k) sum += x[k];
    y[i] = sum;
  }
}
__global__ void ramp(view<float, 1> y, long long a, long long b, long long c) { EACH(y.extent(0)) y(i) = i; }
__global__ void count_up(shaped<float, 'n'> y, int n, const float* first) { EACH(n) y(i) = *first + i; }
__global__ void geometry(shaped<const float, 'n'> x, unsigned* out, int by) {
  if (threadIdx.x + blockIdx.x + blockIdx.y == 0) out[0] = gridDim.x, out[1] = gridDim.y, out[2] = blockDim.x;
}

namespace edges {
enum Wide : unsigned long long { top = ~0ull, bit = 1ull << 40 };
struct Rules { Mode modes[2]; cuda::std::optional<Mode> maybe; };

__global__ void modes(long long* out, Mode mode, Wide wide) { out[0] = int(mode), out[1] = wide; }
__global__ void rules(long long* out, Rules r) {
  out[0] = int(r.modes[0]), out[1] = int(r.modes[1]), out[2] = r.maybe ? int(*r.maybe) : 0;
}
}
"""
)
# Apart from the others, which each instantiation would compile again.
TEMPLATES = (
    COMMON
    + """
namespace edges {
template <Mode M> __global__ void fixed(long long* out) { out[0] = int(M); }
}
template <class T, int Tile = 4, class Sum = T, bool Negate = false>
__global__ void tile_sums(shaped<const T, 'n'> x, shaped<Sum, cdiv(axis<'n'>, Tile)> y) {
  EACH(y.extent(0)) {
    Sum sum = 0;
    for (long k = i * Tile; k < x.extent(0) && k < (i + 1) * Tile; ++k) sum += x(k);
    y(i) = Negate ? -sum : sum;
  }
}
"""
)
PARTIAL = {"x": "n", "y": "cdiv(n, by)"}


def kernel(name, target="cuda", **keywords):
    source = TEMPLATES if name.startswith(("tile_sums", "edges::fixed")) else SOURCE
    return module(source, target).get_kernel(name, **keywords)
