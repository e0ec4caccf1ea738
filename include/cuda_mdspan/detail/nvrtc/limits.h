// libcu++ defines these macros under NVRTC.
#pragma once

#include <cuda/std/climits>
