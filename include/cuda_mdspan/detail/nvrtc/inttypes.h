// The integer types, and the formats of the widest.
#pragma once

#include <stdint.h>

#define PRId32 "d"
#define PRId64 "lld"
#define PRIu32 "u"
#define PRIu64 "llu"
#define PRIx32 "x"
#define PRIx64 "llx"
