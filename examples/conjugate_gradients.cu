// Conjugate gradients for Poisson's equation on a grid, with zeros around it.
#include <cuda_mdspan/mdspan.cuh>
using namespace cuda_mdspan;

using grid = c_shaped<double, 'h', 'w'>;
using const_grid = c_shaped<const double, 'h', 'w'>;
using number = view<double, 0>;
using const_number = view<const double, 0>;

// Every thread of a block must call it.
__device__ void add_to(number total, double part) {
  for (int distance = 16; distance; distance /= 2)
    part += __shfl_down_sync(~0u, part, distance);
  if (threadIdx.x % 32 == 0)
    atomicAdd(&total(), part);
}

// q = A p, and pq += p . q
__global__ void multiply(const_grid p, grid q, number pq) {
  const auto at = [&](auto i, auto j) {
    return 0 <= i && i < p.extent(0) && 0 <= j && j < p.extent(1) ? p(i, j) : 0;
  };
  double part = 0;
  for_each_index(q, [&](auto i, auto j) {
    q(i, j) = 4 * p(i, j) - at(i - 1, j) - at(i + 1, j) - at(i, j - 1) - at(i, j + 1);
    part += p(i, j) * q(i, j);
  });
  add_to(pq, part);
}

// x and the residual r move along p, and next_rr += r . r
__global__ void descend(const_grid p, const_grid q, const_number rr, const_number pq, grid x, grid r,
                        number next_rr) {
  const double length = rr() / pq();
  double part = 0;
  for_each_index(x, [&](auto i, auto j) {
    x(i, j) += length * p(i, j);
    r(i, j) -= length * q(i, j);
    part += r(i, j) * r(i, j);
  });
  add_to(next_rr, part);
}

__global__ void turn(const_grid r, const_number rr, const_number next_rr, grid p) {
  for_each_index(p, [&](auto i, auto j) { p(i, j) = r(i, j) + next_rr() / rr() * p(i, j); });
}

// One thread readies the sums for the next round, and decides whether there is one.
__global__ void end_round(number rr, number next_rr, number pq, double goal, int most_rounds,
                          view<int, 0> rounds, view<bool, 0> more) {
  rr() = next_rr();
  next_rr() = pq() = 0;
  more() = ++rounds() < most_rounds && rr() > goal;
}
