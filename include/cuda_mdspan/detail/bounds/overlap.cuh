// Finds two indices at which two strided arrays share memory.
//
// That is a bounded linear Diophantine equation, as in numpy.shares_memory. Comparing address ranges would
// not do, since a[::2] and a[1::2] are apart. One thread runs this once, so nothing is unrolled: that would
// only slow the compiler.
#pragma once

namespace cuda_mdspan::detail {

// Addresses, sizes and strides count bytes.
struct footprint {
  long long address, element_size;
  const long long* strides;
};

// One unknown of the equation: an index along an axis in one array, or the difference between the two
// arrays' indices where their strides are equal.
struct overlap_term {
  long long coefficient, low, high;
  int axis;
  bool in_first, in_second, is_negated;
  // The later terms sum to a multiple of `rest_divisor`, from `rest_low` to `rest_high`.
  long long rest_low, rest_high, rest_divisor;
  // The search tries value, value + 1, ..., last.
  long long value, last;
};

__device__ __noinline__ inline long long floor_divide(long long a, long long b) {
  return a / b - (a % b < 0);
}

// Fills `terms`, the largest coefficient first, and returns their number.
__device__ inline int make_overlap_terms(int rank, const long long* extents, const footprint& first,
                                         const footprint& second, overlap_term* terms) {
  int count = 0;
  const auto add = [&](long long stride, long long low, int axis, bool in_first, bool in_second) {
    const long long high = extents[axis] - 1, size = stride < 0 ? -stride : stride;
    int at = count++;
#pragma unroll 1
    for (; at > 0 && terms[at - 1].coefficient < size; --at) {
      terms[at] = terms[at - 1];
    }
    terms[at] = {size,      stride < 0 ? -high : low, stride < 0 ? -low : high, axis, in_first, in_second,
                 stride < 0};
  };
#pragma unroll 1
  for (int r = 0; r < rank; ++r) {
    if (extents[r] > 1 && first.strides[r] == second.strides[r]) {
      add(first.strides[r], 1 - extents[r], r, true, true);
    } else if (extents[r] > 1) {
      add(first.strides[r], 0, r, true, false);
      add(-second.strides[r], 0, r, false, true);
    }
  }
  long long low = 0, high = 0, divisor = 0;
#pragma unroll 1
  for (int t = count - 1; t >= 0; --t) {
    overlap_term& term = terms[t];
    term.rest_low = low, term.rest_high = high, term.rest_divisor = divisor;
    low += term.coefficient * term.low, high += term.coefficient * term.high;
#pragma unroll 1
    for (long long other = term.coefficient; other != 0;) {
      const long long remainder = divisor % other;
      divisor = other, other = remainder;
    }
  }
  return count;
}

// Whether element i of `first` shares a byte with element j of `second`, for some i other than j. `terms` has
// room for 2 * rank, and i and j start as zeros. The problem is NP-hard, so a long search ends with false.
__device__ inline bool find_overlap(int rank, const long long* extents, const footprint& first,
                                    const footprint& second, overlap_term* terms, long long* i,
                                    long long* j) {
  const int count = make_overlap_terms(rank, extents, first, second, terms);
  // The terms that have no value yet must sum to something from `low` to `low + slack`.
  const long long slack = first.element_size + second.element_size - 2;
  long long low = second.address - first.address - (first.element_size - 1);
  const auto start = [&](overlap_term& term) {
    const long long least = low - term.rest_high, most = low + slack - term.rest_low;
    term.value = term.low, term.last = term.high;
    if (term.coefficient != 0) {
      const long long from = -floor_divide(-least, term.coefficient),
                      to = floor_divide(most, term.coefficient);
      term.value = from > term.low ? from : term.low, term.last = to < term.high ? to : term.high;
    } else if (least > 0 || most < 0) {
      term.last = term.value - 1;
    }
  };
  const auto indices_differ = [&] {
#pragma unroll 1
    for (const overlap_term* term = terms; term != terms + count; ++term) {
      const long long value = term->is_negated ? -term->value : term->value;
      i[term->axis] = !term->in_first ? i[term->axis] : value > 0 ? value : 0;
      j[term->axis] = !term->in_second ? j[term->axis] : !term->in_first ? value : value < 0 ? -value : 0;
    }
    bool differ = false;
#pragma unroll 1
    for (int r = 0; r < rank; ++r) {
      differ |= i[r] != j[r];
    }
    return differ;
  };

  if (count == 0) {
    return false;
  }
  start(terms[0]);
#pragma unroll 1
  for (int t = 0, steps = 0; steps < 1 << 16; ++steps) {
    overlap_term& term = terms[t];
    const long long rest = low - term.coefficient * term.value, divisor = term.rest_divisor;
    if (term.value > term.last) {
      if (--t < 0) {
        break;
      }
      low += terms[t].coefficient * terms[t].value++;
    } else if (t + 1 < count && (divisor == 0 || floor_divide(rest + slack, divisor) * divisor >= rest)) {
      low = rest;
      start(terms[++t]);
    } else if (t + 1 == count && indices_differ()) {
      return true;
    } else {
      ++term.value;
    }
  }
  return false;
}

} // namespace cuda_mdspan::detail
