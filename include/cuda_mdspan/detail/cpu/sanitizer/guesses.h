// A loop around a compare-and-swap starts with a plain read, and so may a maximum. Such a guess may be stale,
// and so does not race with atomics. A site's reads are guesses once a thread has followed one in that way.
#pragma once

#include <optional>
#include <unordered_set>

#include <cuda_mdspan/detail/cpu/sanitizer/history.h>

namespace cuda_mdspan::detail::cpu {

class guesses {
public:
  // Of a plain read and an atomic, the read. Null for any other pair.
  static const record* candidate(const record& one, const record& other) {
    const auto is_pair = [](const record& read, const record& atomic) {
      return read.traits == reads && atomic.traits & is_atomic;
    };
    return is_pair(one, other) ? &one : is_pair(other, one) ? &other : nullptr;
  }

  bool is_confirmed(const record& read) const { return sites_.count(read.site); }

  // Keeps a race whose `candidate` may yet turn out to be a guess.
  void suspect(const race& conflict) {
    for (suspicion& each : suspicions_) {
      if (read_of(each.first).site == read_of(conflict).site) {
        each.last = conflict;
        return;
      }
    }
    suspicions_.push_back({conflict, conflict});
  }

  // The thread `here` makes an access with `traits` where `read` was made. A maximum that comes after a
  // barrier is more likely the next round's, and says nothing of the read.
  void confirm(const record& read, const standpoint& here, unsigned traits) {
    const moment since = traits & swaps ? start_of_block(here.time) : here.barrier;
    if (read.traits == reads && read.time >= since && here.took_part(read.as_deed())) {
      sites_.insert(read.site);
    }
  }

  // The same for the suspects in a word, which its history need not have kept.
  void confirm(std::uintptr_t word, const standpoint& here, unsigned traits) {
    for (const suspicion& each : suspicions_) {
      if (each.last.address / 4 == word / 4) {
        confirm(read_of(each.last), here, traits);
      }
    }
  }

  std::optional<race> first_unconfirmed() const {
    for (const suspicion& each : suspicions_) {
      if (!is_confirmed(read_of(each.first))) {
        return each.first;
      }
    }
    return std::nullopt;
  }

private:
  // The races of one site.
  struct suspicion {
    race first, last;
  };

  static const record& read_of(const race& conflict) { return *candidate(conflict.first, conflict.second); }

  std::unordered_set<int> sites_;
  std::vector<suspicion> suspicions_;
};

} // namespace cuda_mdspan::detail::cpu
