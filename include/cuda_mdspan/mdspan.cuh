// What a kernel needs beside <cuda/std/mdspan>: a layout for any strides, and loops over any layout.
//
//   view, c_view, f_view    mdspans of dynamic extents
//   shaped, c_shaped        mdspans whose axes have names
//   axis, cdiv              arithmetic on those names
//   sampler                 a texture, indexed as its array is
//   subview                 slices of a view
//   for_each_index          a loop over all indices, shared out over the grid
//   transform               an elementwise operation at memory speed
//   transform_reduce        a reduction at memory speed
#pragma once

#include <cuda_mdspan/detail/view.cuh>
#include <cuda_mdspan/detail/shaped.cuh>
#include <cuda_mdspan/detail/sampler.cuh>
#include <cuda_mdspan/detail/subview.cuh>
#include <cuda_mdspan/detail/algorithms/for_each_index.cuh>
#include <cuda_mdspan/detail/algorithms/transform.cuh>
#include <cuda_mdspan/detail/algorithms/transform_reduce.cuh>
