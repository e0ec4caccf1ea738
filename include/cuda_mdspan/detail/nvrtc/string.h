// memcpy and memset are built in, and libcu++ has the rest.
#pragma once

#include <cuda/std/cstring>

using cuda::std::memchr, cuda::std::memcmp, cuda::std::memmove;
#if CCCL_VERSION >= 3001000
using cuda::std::strcpy, cuda::std::strncpy, cuda::std::strlen, cuda::std::strcmp, cuda::std::strncmp,
    cuda::std::strchr, cuda::std::strrchr;
#endif
