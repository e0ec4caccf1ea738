// libcu++ declares these names globally under NVRTC.
#pragma once

#include <cuda/std/cstdint>
