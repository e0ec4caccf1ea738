// Arithmetic on the names of extents, as in shaped<float, (axis<'n'> + 1) / 2>.
//
// C++17 takes no class as a template argument, so an expression is a 64-bit enum. Its parts stand in postfix
// order from the high bits to the low, behind a leading 1. cuda_mdspan/_reflect/terms.py reads them.
#pragma once

#include <cuda/std/type_traits>

namespace cuda_mdspan {
// A namespace of their own keeps the operators from hiding others.
namespace detail::terms {

using bits = unsigned long long;
enum class term : bits { too_long = 0, negative = 1 };

// A part ends in a 0 and then as many 1s as its number here. Its payload comes before those.
enum part {
  operator_part, // 2 bits for + - * /
  name_part,     // 6 bits for the letter's code less 64
  short_part,    // 3 bits for the number
  long_part,     // the number, and 5 bits for its width
  cdiv_part,
};

__host__ __device__ constexpr int width_of(bits value) {
  int width = 0;
  for (; value != 0; value >>= 1)
    ++width;
  return width;
}

__host__ __device__ constexpr term make_term(part kind, bits payload, int width) {
  return term((1ull << width | payload) << (kind + 1) | ((1ull << kind) - 1));
}

template <class T>
__host__ __device__ constexpr term to_term(T operand) {
  static_assert(!cuda::std::is_same_v<T, char>, "in an expression, write a name as axis<'n'>");
  const bits value = static_cast<bits>(operand);
  const int width = terms::width_of(value);
  return cuda::std::is_same_v<T, term> ? term(value)
         : width <= 3                  ? terms::make_term(short_part, value, 3)
         : width < 32                  ? terms::make_term(long_part, value << 5 | bits(width), width + 5)
         : width < 64                  ? term::too_long
                                       : term::negative;
}

__host__ __device__ constexpr term append(term first, term second) {
  if (first == term::negative || second == term::negative)
    return term::negative;
  const bits high = bits(first), low = bits(second);
  const int width = terms::width_of(low) - 1;
  if (high == 0 || low == 0 || terms::width_of(high) + width > 64)
    return term::too_long;
  return term(high << width | (low ^ 1ull << width));
}

template <class A, class B>
__host__ __device__ constexpr term combine(A a, B b, term operation) {
  return terms::append(terms::append(terms::to_term(a), terms::to_term(b)), operation);
}

// An operation takes a term, and another or an integer.
template <class A, class B, class Other = cuda::std::conditional_t<cuda::std::is_same_v<A, term>, B, A>>
using if_terms = cuda::std::enable_if_t<(cuda::std::is_same_v<A, term> || cuda::std::is_same_v<B, term>) &&
                                            (cuda::std::is_integral_v<Other> || cuda::std::is_enum_v<Other>),
                                        term>;

template <class A, class B>
__host__ __device__ constexpr if_terms<A, B> operator+(A a, B b) {
  return terms::combine(a, b, terms::make_term(operator_part, 0, 2));
}
template <class A, class B>
__host__ __device__ constexpr if_terms<A, B> operator-(A a, B b) {
  return terms::combine(a, b, terms::make_term(operator_part, 1, 2));
}
template <class A, class B>
__host__ __device__ constexpr if_terms<A, B> operator*(A a, B b) {
  return terms::combine(a, b, terms::make_term(operator_part, 2, 2));
}
template <class A, class B>
__host__ __device__ constexpr if_terms<A, B> operator/(A a, B b) {
  return terms::combine(a, b, terms::make_term(operator_part, 3, 2));
}
// The parentheses keep a source's macro of this name away.
template <class A, class B>
__host__ __device__ constexpr if_terms<A, B>(cdiv)(A a, B b) {
  return terms::combine(a, b, terms::make_term(cdiv_part, 0, 0));
}

template <char Name>
__host__ __device__ constexpr term name_term() {
  static_assert((Name >= 'a' && Name <= 'z') || (Name >= 'A' && Name <= 'Z'), "axis takes a letter");
  return terms::make_term(name_part, Name - 64, 6);
}

} // namespace detail::terms

/// The extent of a name, from which + - * / and cdiv compute an axis of `shaped`. Division rounds down.
template <char Name>
inline constexpr detail::terms::term axis = detail::terms::name_term<Name>();

/// Division that rounds up, for such an expression.
using detail::terms::cdiv;

} // namespace cuda_mdspan
