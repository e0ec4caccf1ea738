// Which accesses of one thread come before those of another, by the memory model of PTX.
//
// Barriers and __syncwarp order threads within a block. Between any threads, a fence and then an atomic write
// publish what came before the fence to whoever reads that place with an atomic.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

namespace cuda_mdspan::detail::cpu {

// A block's number in the upper half, and in the lower a count of its barriers and fences. Blocks run one
// after another, so moments only grow.
using moment = std::uint64_t;
inline constexpr moment moments_per_block = moment(1) << 32;

inline moment start_of_block(moment time) { return time & -moments_per_block; }

// Something that some lanes of one warp did.
struct deed {
  moment time;
  unsigned lanes, warp;
};

// A thread at a moment, with what barriers have put before it.
struct standpoint {
  using lane_moments = std::array<moment, 32>;

  moment time, barrier; // The block's start counts as a barrier.
  unsigned thread;
  const lane_moments* lanes; // When it last heard from each lane of its warp. Null if from none.

  deed as_deed() const { return {time, 1u << thread % 32, thread / 32}; }

  // Whether its thread is among those of a deed of its block.
  bool took_part(const deed& other) const {
    return other.warp == thread / 32 && other.lanes >> thread % 32 & 1;
  }

  // The lanes of `other` that do not come before it.
  unsigned unordered(const deed& other) const {
    if (other.time < barrier) {
      return other.time < start_of_block(time) ? other.lanes : 0;
    }
    if (other.time > time || other.warp != thread / 32) {
      return other.lanes;
    }
    unsigned left = other.lanes & ~(1u << thread % 32);
    for (unsigned rest = lanes ? left : 0; rest != 0; rest &= rest - 1) {
      left &= other.time < (*lanes)[__builtin_ctz(rest)] ? ~(rest & -rest) : ~0u;
    }
    return left;
  }
};

// Vector clocks would grow with the square of the number of blocks. So fences and flags are only logged, and
// the logs are searched when barriers leave two conflicting accesses unordered.
class ordering {
public:
  explicit ordering(unsigned threads) : lanes_((threads + 31) / 32 * 32), last_fences_(threads) {}

  const standpoint& here() const { return here_; }
  bool has_flags() const { return !flags_.empty(); }
  bool has_fenced() const { return last_fences_[here_.thread] > start_of_block(here_.time); }

  void start_block(std::uint64_t number) {
    if (last_release_ < start_of_block(here_.time)) { // No other block can hear of the last.
      fences_.erase(since(fences_, start_of_block(here_.time)), fences_.end());
      acquisitions_.erase(since(acquisitions_, start_of_block(here_.time)), acquisitions_.end());
    }
    here_.time = here_.barrier = number * moments_per_block;
  }

  void resume(unsigned thread) { here_.thread = thread, here_.lanes = lanes_[thread].get(); }

  void pass_barrier() { here_.barrier = tick(); }

  void meet(unsigned warp, unsigned mask) {
    const auto joined = std::make_shared<standpoint::lane_moments>();
    const moment now = tick();
    shared_lanes last;
    for (unsigned lane = 0; lane != 32; ++lane) {
      if (mask >> lane & 1) {
        shared_lanes& own = lanes_[warp * 32 + lane];
        if (own && own != last) {
          last = own;
          std::transform(own->begin(), own->end(), joined->begin(), joined->begin(),
                         [](moment a, moment b) { return std::max(a, b); });
        }
        (*joined)[lane] = now, own = joined;
      }
    }
    resume(here_.thread);
  }

  void fence(bool is_for_block) {
    fences_.push_back({here_, lanes_[here_.thread], is_for_block});
    last_fences_[here_.thread] = tick();
  }

  // Notes an atomic write to `address`.
  void release(std::uintptr_t address, bool is_for_block) {
    if (fences_.empty() || fences_.back().time < start_of_block(here_.time)) {
      return;
    }
    std::vector<event>& releases = flags_[address].releases;
    if (releases.empty() || releases.back().time != here_.time || releases.back().thread != here_.thread) {
      releases.push_back({here_, lanes_[here_.thread], is_for_block});
    }
    last_release_ = here_.time;
  }

  // Notes an atomic read of `address`. PTX also wants a fence after it, which NVIDIA's own samples leave out.
  void acquire(std::uintptr_t address) {
    const auto found = flags_.find(address);
    if (found == flags_.end()) {
      return;
    }
    const acquisition added{here_.as_deed(), &found->second, found->second.releases.size(), 0};
    const acquisition last = acquisitions_.empty() ? acquisition{} : acquisitions_.back();
    if (last.source != added.source || last.releases != added.releases || here_.unordered(last)) {
      acquisitions_.push_back(added);
    }
  }

  // The lanes of `other` that come before the running thread neither through barriers nor through flags.
  unsigned unordered(const deed& other) {
    unsigned left = here_.unordered(other);
    while (left != 0 && !acquisitions_.empty() && is_acquired({other.time, left & -left, other.warp})) {
      left &= left - 1;
    }
    return left;
  }

private:
  using shared_lanes = std::shared_ptr<const standpoint::lane_moments>;

  // A fence, or a write that may publish fences.
  struct event : standpoint {
    shared_lanes keeps_lanes;
    bool is_for_block;
  };

  struct flag {
    std::vector<event> releases;
    std::uint64_t search = 0; // the last that came here
    std::size_t searched = 0; // how many releases that one has seen
  };

  struct acquisition : deed {
    flag* source;
    std::size_t releases;
    std::uint64_t search;
  };

  template <class T>
  static typename std::vector<T>::iterator since(std::vector<T>& log, moment time) {
    return std::partition_point(log.begin(), log.end(), [&](const T& each) { return each.time < time; });
  }

  moment tick() {
    if (++here_.time % moments_per_block == 0) {
      throw std::bad_alloc();
    }
    return here_.time;
  }

  // Whether a fence lies between `wanted` and `release`, and both are wide enough to reach `reader`.
  bool publishes(const event& release, const deed& wanted, const deed& reader) {
    const bool is_near = start_of_block(release.time) == start_of_block(reader.time);
    if ((release.is_for_block && !is_near) || release.unordered(wanted)) {
      return false;
    }
    for (auto at = since(fences_, wanted.time); at != fences_.end() && at->time < release.time; ++at) {
      if ((is_near || !at->is_for_block) && !at->unordered(wanted) && !release.unordered(at->as_deed())) {
        return true;
      }
    }
    return false;
  }

  // Searches back from the running thread, through chains of flags, for a release that publishes `wanted`.
  bool is_acquired(const deed& wanted) {
    ++search_;
    pending_.clear();
    const moment earliest = std::max(wanted.time, start_of_block(here_.time));
    for (auto at = acquisitions_.rbegin(); at != acquisitions_.rend() && at->time >= earliest; ++at) {
      if (!here_.unordered(*at) && follow(*at, wanted)) {
        return true;
      }
    }
    while (!pending_.empty()) {
      const acquisition& reader = *pending_.back();
      pending_.pop_back();
      flag& source = *reader.source;
      const auto begin = source.releases.begin();
      // What an earlier reader in this search saw of other blocks, it has followed already.
      const auto fresh = std::min(begin + (source.search == search_ ? source.searched : 0),
                                  since(source.releases, start_of_block(reader.time)));
      source.searched = std::max(source.search == search_ ? source.searched : 0, reader.releases);
      source.search = search_;
      for (auto release = std::max(fresh, since(source.releases, wanted.time));
           release < begin + reader.releases; ++release) {
        for (auto at = since(acquisitions_, std::max(wanted.time, start_of_block(release->time)));
             at != acquisitions_.end() && at->time < release->time; ++at) {
          if (at->search != search_ && publishes(*release, *at, reader) && follow(*at, wanted)) {
            return true;
          }
        }
      }
    }
    return false;
  }

  // Whether `reader` got `wanted` straight from its block. If not, the flag's other writers are tried later.
  bool follow(acquisition& reader, const deed& wanted) {
    std::vector<event>& releases = reader.source->releases;
    for (auto at = since(releases, wanted.time);
         at < releases.begin() + reader.releases && start_of_block(at->time) <= wanted.time; ++at) {
      if (publishes(*at, wanted, reader)) {
        return true;
      }
    }
    reader.search = search_;
    pending_.push_back(&reader);
    return false;
  }

  standpoint here_{};
  std::vector<shared_lanes> lanes_; // by thread
  std::vector<moment> last_fences_; // by thread
  std::vector<event> fences_;
  std::vector<acquisition> acquisitions_;
  std::unordered_map<std::uintptr_t, flag> flags_;
  std::vector<const acquisition*> pending_;
  moment last_release_ = 0;
  std::uint64_t search_ = 0;
};

} // namespace cuda_mdspan::detail::cpu
