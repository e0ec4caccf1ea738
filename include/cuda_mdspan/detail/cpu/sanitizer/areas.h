// The memory that a launch may touch, and beside each word that it may write, a cell for that word's history.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <sys/mman.h>
#include <vector>

namespace cuda_mdspan::detail::cpu {

// Zeros that cost nothing until they are touched.
class lazy_memory {
public:
  lazy_memory() = default;
  lazy_memory(const lazy_memory&) = delete;
  ~lazy_memory() { munmap(start_, size_); }

  // It keeps its contents, and may move.
  void* grow(std::size_t size, int advice) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* moved = start_ ? mremap(start_, size_, size, MREMAP_MAYMOVE)
                         : mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (moved == MAP_FAILED) {
      throw std::bad_alloc();
    }
    madvise(moved, size, advice);
    return size_ = size, start_ = moved;
  }

private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

// An array or a variable. cuda_mdspan/_targets/cpu/sanitizer/areas.py fills these in.
struct area {
  enum : unsigned { writable = 1, watched = 2, shared = 4, unwritten = 8 };

  struct axis {
    std::size_t stride, extent;
  };

  std::uintptr_t start;
  std::size_t size;
  unsigned traits;
  // An array with gaps is pieces of `piece` bytes along these axes. The longest stride is first.
  unsigned rank;
  const axis* axes;
  std::size_t piece;
  // For an unfilled result: whether each byte of an element must be written, as padding need not be.
  const bool* needed;
  std::size_t element;
  unsigned* cells; // Those of its words. Null if no thread can write them.

  bool spans(std::uintptr_t address, std::size_t bytes) const {
    return address - start < size && bytes <= size - (address - start);
  }

  bool holds(std::uintptr_t address, std::size_t bytes) const {
    if (!spans(address, bytes)) {
      return false;
    }
    std::size_t offset = address - start;
    for (unsigned r = 0; r != rank; ++r) {
      if (offset / axes[r].stride >= axes[r].extent) {
        return false;
      }
      offset %= axes[r].stride;
    }
    return rank == 0 || offset + bytes <= piece;
  }

  unsigned& cell(std::uintptr_t address) const { return cells[address / 4 - start / 4]; }
};

class memory_map {
public:
  memory_map(const area* areas, std::size_t count) : areas_(areas, areas + count) {
    std::sort(areas_.begin(), areas_.end(), [](const area& a, const area& b) { return a.start < b.start; });
    share_out(static_cast<unsigned*>(cells_.grow(share_out(nullptr) * sizeof(unsigned), MADV_NOHUGEPAGE)));
  }

  // Lets kernels use an object of the runner's, unwatched. It must come before any `find`.
  template <class T>
  void allow(const T& object, unsigned traits) {
    areas_.push_back({reinterpret_cast<std::uintptr_t>(&object), sizeof object, traits});
  }

  const std::vector<area>& areas() const { return areas_; }

  // Null if no area with all the `traits` holds those bytes.
  const area* find(std::uintptr_t address, std::size_t bytes, unsigned traits) const {
    for (const area& each : areas_) {
      if ((each.traits & traits) == traits && each.holds(address, bytes)) {
        return &each;
      }
    }
    return nullptr;
  }

private:
  // Areas that overlap share their cells. Returns how many all need.
  std::size_t share_out(unsigned* cells) {
    std::size_t count = 1; // Every cell has one before it.
    for (auto first = areas_.begin(), last = first; first != areas_.end(); first = last) {
      std::uintptr_t end = first->start + first->size;
      unsigned traits = first->traits;
      for (++last; last != areas_.end() && last->start < end; ++last) {
        end = std::max(end, last->start + last->size), traits |= last->traits;
      }
      if (traits & area::watched) {
        for (auto each = first; cells && each != last; ++each) {
          each->cells = cells + count + (each->start / 4 - first->start / 4);
        }
        count += (end + 3) / 4 - first->start / 4;
      }
    }
    return count;
  }

  std::vector<area> areas_;
  lazy_memory cells_;
};

// What kernels have from malloc and new. It outlives their launches.
class device_heap {
public:
  static void* allocate(std::size_t size) {
    void* start = std::malloc(size);
    const std::lock_guard lock(mutex_);
    if (start) {
      sizes_[reinterpret_cast<std::uintptr_t>(start)] = size;
    }
    return start;
  }

  static void free(void* start) {
    const std::lock_guard lock(mutex_);
    sizes_.erase(reinterpret_cast<std::uintptr_t>(start));
    std::free(start);
  }

  static bool holds(std::uintptr_t address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = sizes_.lower_bound(address);
    return found != sizes_.end() && area{found->first, found->second}.holds(address, bytes);
  }

private:
  static inline std::mutex mutex_;
  static inline auto& sizes_ = *new std::map<std::uintptr_t, std::size_t, std::greater<>>;
};

} // namespace cuda_mdspan::detail::cpu
