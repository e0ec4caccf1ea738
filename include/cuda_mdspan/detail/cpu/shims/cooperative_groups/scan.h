// The scans share their operators with the reductions.
#include <cooperative_groups/reduce.h>
