// Thrust's header, after what it takes for granted.
#pragma once

#include <complex>
#include <sstream>

// An older Thrust marks a few members for the host, which NVRTC refuses even when nothing calls them.
#undef _CCCL_HOST
#define _CCCL_HOST __device__
#include_next <thrust/complex.h>
#undef _CCCL_HOST
#define _CCCL_HOST __host__
