// size_t, ptrdiff_t and NULL are built in, and libcu++ has offsetof.
#pragma once

#include <cuda/std/cstddef>
