"""The kernels of the tests of graphs that branch and loop. One thread runs each."""

from support import module

SOURCE = """
#include <cuda/std/optional>
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;

// On a GPU, a launch that should have waited for this one then overtakes it.
__device__ void dawdle(int cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
__global__ void mix(shaped<const unsigned, 'n'> x, shaped<unsigned, 'n'> y, unsigned salt, int cycles) {
  dawdle(cycles);
  for (int i = 0; i < y.extent(0); ++i) y(i) = y(i) * 31 + x(i) + salt;
}
__global__ void mix_beyond(unsigned* first, int offset, int cycles) {
  dawdle(cycles);
  if (first) first[offset] = first[offset] * 31 + first[offset + 1];
}
__global__ void write_through(size_t address, int cycles) {
  dawdle(cycles);
  *reinterpret_cast<unsigned*>(address) = 1;
}
__global__ void parity(view<const unsigned, 1> x, view<int, 0> flag) { flag() = x(0) & 1; }
__global__ void put(view<int, 0> flag, int value) { flag() = value; }
__global__ void add(view<int, 0> total, int value) { total() += value; }
__global__ void increment(view<unsigned, 1> y) { for_each_index(y, [&](auto i) { ++y(i); }); }

struct Job { view<const unsigned, 1> x; cuda::std::optional<view<unsigned, 1>> y; };
struct Link { int* next; };
union Either { int* address; double number; };
__global__ void take_job(Job) {}
__global__ void take_pointers(view<float* const, 1>) {}
__global__ void take_links(view<const Link, 1>) {}
__global__ void take_union(Either) {}
__global__ void take_texture(cudaTextureObject_t) {}
"""


def kernel(name, target="cpu"):
    return module(SOURCE, target, False).get_kernel(name, may_overlap=True)


def lines(graph):
    return str(graph).splitlines()
