// The accesses to each word that a later one could still race with, as a list with the newest first.
#pragma once

#include <utility>

#include <cuda_mdspan/detail/cpu/sanitizer/areas.h>
#include <cuda_mdspan/detail/cpu/sanitizer/hooks.cuh>
#include <cuda_mdspan/detail/cpu/sanitizer/order.h>

namespace cuda_mdspan::detail::cpu {

// Two stores of one value do not race, unless one of them hides an earlier access that the other races with.
enum class hides : unsigned char { nothing, from_other_blocks, from_other_threads };

// One access to a word, by some lanes of a warp.
struct record {
  moment time;
  unsigned lanes;
  int site;      // the instruction's distance from the kernel's start
  unsigned next; // 0 ends the list
  unsigned char warp, traits, bytes;
  hides past : 2;
  // While it is the newest, these spare another access of its kind the walk through the list.
  bool is_settled : 1; // All that conflicts with it came before its block's last barrier.
  bool is_alone : 1;   // Nothing conflicts with it.
  bool is_enough : 1;  // Two warps have done the like since that barrier, so any thread differs from one.
  bool is_common : 1;  // It is the whole list of several words, and so must not change.

  deed as_deed() const { return {time, lanes, warp}; }
  bool is_store() const { return (traits & ~is_volatile) == writes; }

  // Whether the two race if they are unordered. Volatile accesses go with atomics, and not with each other.
  bool conflicts_with(const record& other) const {
    constexpr unsigned strong = is_atomic | is_volatile;
    const unsigned either = traits | other.traits;
    const bool are_strong = traits & strong && other.traits & strong && either & is_atomic;
    const bool are_in_scope = !(either & is_for_block) || start_of_block(time) == start_of_block(other.time);
    return either & writes && !(are_strong && are_in_scope);
  }
};

// The first lane of each record is one that races.
struct race {
  std::uintptr_t address;
  record first, second;
};

class history {
public:
  // A cell holds the number of its newest record. This bit of it says that the word has only been read, and
  // by an earlier block.
  static constexpr unsigned only_read = 1u << 31;

  history() { grow(); }

  // Record 0 has no traits, and stands for an empty list.
  record& newest(unsigned cell) { return records_[cell & ~only_read]; }

  // Whether `push` needs no more memory.
  bool has_room() const { return count_ + 1 != capacity_; }

  // The caller fills in all but `next`.
  [[gnu::always_inline]] record& push(unsigned& cell) {
    unsigned number = unused_;
    if (number != 0) {
      unused_ = records_[number].next;
    } else if (number = count_++; count_ == capacity_) {
      grow();
    }
    records_[number].next = std::exchange(cell, number);
    return records_[number];
  }

  void push(unsigned& cell, record added) { added.next = cell, added.is_common = false, push(cell) = added; }

  // Calls `visit` on each record that has some of `bytes` and is not older than `since`. Removes those that
  // are, and those that `visit` leaves without bytes or lanes.
  template <class Visit>
  void walk(unsigned& cell, unsigned bytes, moment since, Visit visit) {
    cell &= ~only_read;
    if (records_[cell].is_common) {
      push(cell, records_[std::exchange(cell, 0)]);
    }
    for (unsigned* link = &cell; const unsigned number = *link;) {
      record& each = records_[number];
      if (each.time >= since && each.bytes & bytes) {
        visit(each);
      }
      if (each.time >= since && each.bytes && each.lanes) {
        link = &each.next;
      } else {
        *link = each.next, each.next = unused_, unused_ = number;
      }
    }
  }

private:
  [[gnu::noinline]] void grow() {
    if ((capacity_ *= 2) == only_read) {
      throw std::bad_alloc();
    }
    records_ = static_cast<record*>(memory_.grow(capacity_ * sizeof(record), MADV_HUGEPAGE));
  }

  lazy_memory memory_;
  record* records_;
  unsigned count_ = 1, capacity_ = 1 << 13, unused_ = 0;
};

} // namespace cuda_mdspan::detail::cpu
