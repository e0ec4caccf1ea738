// This folder stands in for the headers that NVRTC lacks or cannot compile. It follows the user's own folders
// on the include path.
//
// Names enter std one by one. A using-directive would also bring libcu++'s math functions, and each call of
// one would be ambiguous with the built-in function after `using namespace std`.
#pragma once

#include <cuda/std/version>

namespace std {
namespace __cccl = ::cuda::std;
} // namespace std
