// Asks the compiler about a kernel's parameters.
//
// Each answer is a variable in the compiled code. Its mangled name carries types, and its bytes carry
// numbers; cuda_mdspan/_reflect/reflection.py reads both. This header comes before the user's source,
// out of reach of their macros, and includes nothing, so that a kernel that uses no CCCL parses none.
#pragma once

namespace cuda_mdspan::detail::reflect {

using size_t = decltype(sizeof(0));
inline constexpr size_t dynamic_extent = size_t(-1);

template <class...>
using void_t = void;
template <class T>
__host__ __device__ T&& declval();
template <bool Condition>
struct only_if {};
template <>
struct only_if<true> {
  using type = void;
};

template <class T>
struct unqualified {
  using type = T;
  static constexpr bool is_const = false;
};
template <class T>
struct unqualified<const T> {
  using type = T;
  static constexpr bool is_const = true;
};
template <class T>
struct unqualified<volatile T> : unqualified<T> {};
template <class T>
struct unqualified<const volatile T> : unqualified<const T> {};

template <class T, bool = __is_enum(T)>
struct underlying {
  using type = T;
};
template <class T>
struct underlying<T, true> {
  using type = __underlying_type(T);
};

// Zero for void, a function or an incomplete type.
template <class T, class = void>
struct storage {
  static constexpr size_t size = 0, alignment = 1;
};
template <class T>
struct storage<T, void_t<T[1], decltype(sizeof(T))>> {
  static constexpr size_t size = sizeof(T), alignment = alignof(T);
};

enum form { value, pointer, mdspan, span, reference };

struct field {
  long long offset, size;
};

struct axis {
  long long static_extent;
  field extent, stride;
};

struct header {
  long long form, size, is_trivial, element_size, element_alignment, is_const;
};

template <class Parameter, class Element>
__host__ __device__ constexpr header make_header(form kind) {
  return {kind,
          sizeof(Parameter),
          __is_trivially_copyable(Parameter),
          storage<Element>::size,
          storage<Element>::alignment,
          unqualified<Element>::is_const};
}

// --- Where the fields of an mdspan lie ---

// An accessor whose handle is an integer, since a pointer cannot be made from bytes at compile time.
template <class T>
struct stand_in {
  using element_type = T;
  using data_handle_type = unsigned long long;
  using reference = T&;
  using offset_policy = stand_in;
};

// An mdspan is made three times from marked bytes. What a getter then returns tells where it looked.
enum marking { low_bits, high_bits, ones };

template <class M>
__host__ __device__ constexpr M marked(marking how) {
  struct {
    unsigned char at[sizeof(M)];
  } bytes{};
  for (size_t i = 0; i < sizeof(M); ++i) {
    bytes.at[i] = how == low_bits ? i & 127 : how == high_bits ? i >> 7 : 1;
  }
  return __builtin_bit_cast(M, bytes);
}

__host__ __device__ constexpr field locate(unsigned long long low, unsigned long long high,
                                           unsigned long long filled) {
  field found{static_cast<long long>((low & 127) | (high & 127) << 7), 0};
  for (; filled != 0; filled >>= 8) {
    ++found.size;
  }
  return found;
}

template <class Mapping, class = void>
inline constexpr bool has_origin = false;
template <class Mapping>
inline constexpr bool has_origin<Mapping, void_t<decltype(declval<Mapping>().offset()),
                                                 decltype(declval<Mapping>().strides().stride(0))>> = true;

template <class Mapping, class = void>
inline constexpr bool stores_strides = false;
template <class Mapping>
inline constexpr bool stores_strides<Mapping, void_t<decltype(declval<Mapping>().stride(0))>> =
    !__is_constructible(Mapping, const typename Mapping::extents_type&);

template <size_t Rank>
struct fields {
  field handle, origin;
  axis axes[Rank + 1];
};

template <class M>
__host__ __device__ constexpr fields<M::rank()> find_fields() {
  using mapping = typename M::mapping_type;
  const M low = marked<M>(low_bits), high = marked<M>(high_bits), one = marked<M>(ones);
  const mapping &a = low.mapping(), &b = high.mapping(), &c = one.mapping();
  fields<M::rank()> found{locate(low.data_handle(), high.data_handle(), one.data_handle()), {}, {}};
  if constexpr (has_origin<mapping>) {
    found.origin = locate(a.offset(), b.offset(), c.offset());
  }
  if constexpr (M::rank() > 0) {
    for (size_t r = 0; r < M::rank(); ++r) {
      axis& here = found.axes[r];
      here.static_extent = static_cast<long long>(M::static_extent(r));
      if (M::static_extent(r) == dynamic_extent) {
        here.extent = locate(a.extents().extent(r), b.extents().extent(r), c.extents().extent(r));
      }
      if constexpr (has_origin<mapping>) {
        here.stride = locate(a.strides().stride(r), b.strides().stride(r), c.strides().stride(r));
      } else if constexpr (stores_strides<mapping>) {
        here.stride = locate(a.stride(r), b.stride(r), c.stride(r));
      }
    }
  }
  return found;
}

// A layout that cannot be taken apart gets a handle of size 0, and is refused by name.
template <class M, size_t Size, bool = __is_trivially_copyable(M) && sizeof(M) == Size, class = void>
inline constexpr fields<M::rank()> fields_of{};
template <class M, size_t Size>
inline constexpr fields<M::rank()>
    fields_of<M, Size, true, typename only_if<find_fields<M>().handle.size == 8>::type> = find_fields<M>();

// --- One description for each form of parameter ---

template <class P, class = void>
struct describe {
  using shown = P;
  using element = P;
  static constexpr header record = make_header<P, P>(value);
};

template <class T>
struct describe<T&> {
  using shown = T&;
  using element = T;
  static constexpr header record = make_header<T*, T>(reference);
};

template <class T>
struct describe<T*> {
  using shown = T*;
  using element = T;
  static constexpr header record = make_header<T*, T>(pointer);
};

template <class M>
struct describe_mdspan;

template <template <class, class, class, class> class M, class T, class E, class L, class A>
struct describe_mdspan<M<T, E, L, A>> {
  // The extents are left out of the name, which would otherwise be too long to demangle.
  using shown = M<T, typename E::index_type, L, A>;
  using element = T;
  struct record_type {
    header head;
    fields<E::rank()> body;
  };
  static constexpr record_type record{make_header<M<T, E, L, A>, T>(mdspan),
                                      fields_of<M<T, E, L, stand_in<T>>, sizeof(M<T, E, L, A>)>};
};

// device_mdspan and its kin derive from an mdspan and add nothing to it.
template <class Result, class Base>
__host__ __device__ Base declaring_class(Result (Base::*)() const noexcept);
template <class P>
using mdspan_base = decltype(reflect::declaring_class(&P::data_handle));

template <class P>
struct describe<P, void_t<typename P::mapping_type, typename P::accessor_type,
                          typename only_if<sizeof(mdspan_base<P>) == sizeof(P)>::type>>
    : describe_mdspan<mdspan_base<P>> {};

inline constexpr size_t span_mark = 0x5a5a5a5a;
template <class>
__device__ const char span_anchor = 0;

template <template <class, size_t> class S, class T, size_t N>
struct describe<S<T, N>, void_t<decltype(S<T, N>::extent), decltype(declval<S<T, N>>().subspan(0))>> {
  using shown = S<T, N>;
  using element = T;
  struct record_type {
    header head;
    S<const char, dynamic_extent> sample;
  };
  static constexpr record_type record{make_header<S<T, N>, T>(span), {&span_anchor<T>, span_mark}};
};

// --- The answers ---

template <int Question, int Position, class P>
__device__ constexpr auto numbers = describe<P>::record;

template <int Question, int Position, class... Types>
__device__ constexpr char names = 1;

template <class P>
using element_of = typename unqualified<typename describe<P>::element>::type;

// Holds the address of each answer, which makes the compiler emit it.
template <int Question, int Position, class... Parameters>
struct answers {
  const void* end = &names<Question, Position>;
};
template <int Question, int Position, class P, class... Rest>
struct answers<Question, Position, P, Rest...> {
  const void* data = &numbers<Question, Position, P>;
  const void* types = &names<Question, Position, typename describe<P>::shown, element_of<P>,
                             typename underlying<element_of<P>>::type>;
  answers<Question, Position + 1, Rest...> rest{};
};

template <int Question, class Kernel>
struct ask_kernel;
template <int Question, class... Parameters>
struct ask_kernel<Question, void (*)(Parameters...)> : answers<Question, 0, Parameters...> {};
template <int Question, class... Parameters>
struct ask_kernel<Question, void (*)(Parameters...) noexcept> : answers<Question, 0, Parameters...> {};

// A variable is described as two parameters: its element, and a type that names its constness and shape.
template <bool IsConst, size_t... Extents>
struct variable {};

template <int Question, class T, size_t... Extents>
struct ask_variable
    : answers<Question, 0, typename unqualified<T>::type, variable<unqualified<T>::is_const, Extents...>> {};
template <int Question, class T, size_t N, size_t... Extents>
struct ask_variable<Question, T[N], Extents...> : ask_variable<Question, T, Extents..., N> {};

} // namespace cuda_mdspan::detail::reflect
