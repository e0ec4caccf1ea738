// Some lanes of one warp, numbered in order. Tiles and coalesced groups are such groups.
#pragma once

#include <cuda_mdspan/detail/cpu/synchronize.cuh>

namespace cuda_mdspan::detail::cpu {

inline unsigned threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }
inline unsigned tile_mask(unsigned size) { return ~0u >> (32 - size) << (lane() & -size); }

class lane_group {
public:
  explicit lane_group(unsigned mask, unsigned place = 0, unsigned count = 1)
      : mask_(mask), place_(place), count_(count) {}

  unsigned mask() const { return mask_; }
  unsigned num_threads() const { return __builtin_popcount(mask_); }
  unsigned size() const { return num_threads(); }
  unsigned thread_rank() const { return __builtin_popcount(mask_ & ((1u << lane()) - 1)); }
  unsigned meta_group_rank() const { return place_; }
  unsigned meta_group_size() const { return count_; }
  void sync() const { __syncwarp(mask_); }

  // The caller's, when the group is cut into parts of `length` lanes.
  lane_group part(unsigned length) const {
    unsigned lanes = 0;
    for (unsigned rank = thread_rank() / length * length; length-- != 0 && rank < size(); ++rank) {
      lanes |= 1u << lane_of(rank);
    }
    return lane_group(lanes);
  }

  template <class T>
  T shfl(T value, unsigned rank) const {
    static_assert(std::is_trivially_copyable_v<T> || sizeof(T) <= 8, "lanes exchange only plain bytes");
    unsigned long long words[(sizeof(T) + 7) / 8]{};
    __builtin_memcpy(words, &value, sizeof(T));
    for (auto& word : words) {
      word = read_lane(mask_, word, lane_of(rank % size()));
    }
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
    return value;
  }
  template <class T>
  T shfl_up(T value, unsigned distance) const {
    return shfl(value, distance <= thread_rank() ? thread_rank() - distance : thread_rank());
  }
  template <class T>
  T shfl_down(T value, unsigned distance) const {
    return shfl(value, distance < size() - thread_rank() ? thread_rank() + distance : thread_rank());
  }

  int any(int vote) const { return __any_sync(mask_, vote); }
  int all(int vote) const { return __all_sync(mask_, vote); }
  unsigned ballot(int vote) const { return to_ranks(__ballot_sync(mask_, vote)); }
  template <class T>
  unsigned match_any(T value) const {
    return to_ranks(__match_any_sync(mask_, value));
  }
  template <class T>
  unsigned match_all(T value, int& all_match) const {
    return to_ranks(__match_all_sync(mask_, value, &all_match));
  }

private:
  int lane_of(unsigned rank) const {
    unsigned lanes = mask_;
    for (; rank != 0; --rank) {
      lanes &= lanes - 1;
    }
    return __builtin_ctz(lanes);
  }
  unsigned to_ranks(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rank = 0; rank != size(); ++rank) {
      ranks |= (lanes >> lane_of(rank) & 1) << rank;
    }
    return ranks;
  }

  unsigned mask_, place_, count_;
};

} // namespace cuda_mdspan::detail::cpu
