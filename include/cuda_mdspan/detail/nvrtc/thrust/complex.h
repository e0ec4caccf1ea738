// Thrust's header, after what it takes for granted.
#pragma once

#include <complex>
#include <sstream>

// An older Thrust marks a few members for the host, which NVRTC refuses even when nothing calls them.
#pragma push_macro("_CCCL_HOST")
#undef _CCCL_HOST
#define _CCCL_HOST __device__
#include_next <thrust/complex.h>
#pragma pop_macro("_CCCL_HOST")
