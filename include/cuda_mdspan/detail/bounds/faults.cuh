// What a launch with bounds checks can report. `Fault` in cuda_mdspan/_messages/bounds.py words it.
#pragma once

namespace cuda_mdspan::detail {

enum class fault : unsigned {
  bad_index = 1,
  mismatched_extents,
  overlapping_input,
  overlapping_output,
  output_in_input,
  bad_identity,
  divergent_call,
};

// Sums and unions of hashes of the algorithms' arguments. Once a launch has ended, they tell whether all
// threads made the same calls: the balance is then zero, and idle blocks have no bit that the first thread
// lacks.
struct call_log {
  unsigned long long balance, by_first_thread, by_idle_blocks;
};

} // namespace cuda_mdspan::detail
