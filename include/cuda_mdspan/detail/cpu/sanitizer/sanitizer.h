// Watches one launch: it places each access in an area, cuts it into words, and keeps the first finding.
#pragma once

#include <cstring>

#include <cuda_mdspan/detail/cpu/sanitizer/races.h>
#include <cuda_mdspan/detail/cpu/watcher.h>

namespace cuda_mdspan::detail::cpu {

// cuda_mdspan/_targets/cpu/sanitizer/findings.py reads this, and words it.
struct finding {
  enum : unsigned { none, race, unwritten_read, unwritten_result, outside, read_only, no_memory } kind;
  std::uintptr_t address;
  std::size_t size; // of the access. For a result, how many elements are unwritten.
  struct party {
    std::uint64_t block;
    std::uintptr_t site;
    unsigned thread, traits;
  } first, second;
};

class sanitizer final : public watcher {
public:
  // That of the block which runs on this thread of the host, if any.
  static inline __thread sanitizer* running = nullptr;

  sanitizer(const area* areas, std::size_t count, std::uintptr_t kernel, unsigned threads)
      : map_(areas, count), races_(threads), kernel_(kernel) {
    std::fill(std::begin(last_areas_), std::end(last_areas_), &nowhere_);
    for (const dims* each : {&threadIdx, &blockIdx, &blockDim, &gridDim}) {
      map_.allow(*each, 0);
    }
    poison(false);
  }

  ~sanitizer() { running = nullptr; }

  void start_block(std::uint64_t number) override {
    running = this;
    if (number == 0) {
      map_.allow(*cuda_mdspan_call_log(), area::writable);
    }
    races_.order.start_block(number);
    poison(true);
  }

  void end_block() override { catch_up(), running = nullptr; }

  void resume(unsigned thread, const char* stack, std::size_t size) override {
    catch_up();
    races_.order.resume(thread), run_ = {};
    stack_ = reinterpret_cast<std::uintptr_t>(stack), stack_size_ = size;
  }

  void pass_barrier() override {
    guard([&] { settle(), races_.order.pass_barrier(); });
  }

  void meet(unsigned warp, unsigned mask) override {
    guard([&] { settle(), races_.order.meet(warp, mask); });
  }

  void fence(bool is_for_block) {
    guard([&] { settle(), races_.order.fence(is_for_block); });
  }

  // Comes before any access of a kernel's. `site` is where in the code that is made.
  [[gnu::always_inline]] void access(std::uintptr_t address, std::size_t size, unsigned traits,
                                     std::uintptr_t site) {
    const area& place = *last_areas_[site % std::size(last_areas_)];
    const bool is_plain = traits == reads || (traits == writes && place.traits & area::writable);
    if (!is_plain || place.rank != 0 || !place.spans(address, size)) {
      return examine(address, size, traits, site);
    }
    if (!place.cells) {
      return;
    }
    if (size != 4 || address % 4 != 0) {
      take_words(place, address, size, traits, site);
    } else if (traits == writes && site == run_.site && place.cell(address) == 0 && &place == run_.place) {
      place.cell(address) = run_.record;
    } else if (traits == writes) {
      take_word<writes>(place, address, site);
    } else if (!races_.is_quiet(place.cell(address))) {
      take_word<reads>(place, address, site);
    }
  }

  // Comes after an atomic or volatile read whose value the thread gets to see.
  void observe(std::uintptr_t address, std::size_t size) {
    if (address - stack_ >= stack_size_) {
      guard([&] { races_.observe(address, size); });
    }
    // The thread that was to set this flag may be held.
    if (finding_.kind == finding::unwritten_read && ++polls_ == most_polls) {
      cuda_mdspan_fail(failure::finding);
    }
  }

  // What was found, once the launch has ended. With `is_whole`, all its threads have run.
  const finding& conclude(bool is_whole) {
    if (finding_.kind == finding::none && is_whole) {
      races_.conclude();
      races_.found ? note_race() : find_unwritten();
    }
    return finding_;
  }

private:
  // What unwritten memory holds. So a write that the compiler did not announce still shows.
  static constexpr unsigned char poison_byte = 0xfb;
  static constexpr unsigned most_polls = 1 << 20;
  static constexpr area nowhere_{};

  // A store that has been announced. Its value can be seen only once the thread has gone on.
  struct pending_store {
    const area* place;
    std::uintptr_t address, site;
    std::size_t size;
    unsigned traits;
  };

  static unsigned bytes_of(std::uintptr_t address, std::size_t size) {
    return ((1u << size) - 1) << address % 4;
  }

  static const unsigned char* memory_at(std::uintptr_t address) {
    return reinterpret_cast<const unsigned char*>(address);
  }

  // Calls `visit` with each word, and a bit for each of its bytes that is in the range.
  template <class Visit>
  static void each_word(std::uintptr_t address, std::size_t size, Visit visit) {
    for (const std::uintptr_t end = address + size; address < end; address = (address | 3) + 1) {
      visit(address & -4, bytes_of(address, std::min(end - address, 4 - address % 4)));
    }
  }

  // Those of a word's `bytes` for which `test` holds of their address.
  template <class Test>
  static unsigned bytes_where(std::uintptr_t word, unsigned bytes, Test test) {
    unsigned found = 0;
    for (unsigned at = 0; at != 4; ++at) {
      found |= (bytes >> at & 1 && test(word + at)) << at;
    }
    return found;
  }

  static bool is_poison(std::uintptr_t word, unsigned bytes) {
    return !bytes_where(word, bytes, [](std::uintptr_t at) { return *memory_at(at) != poison_byte; });
  }

  void poison(bool is_shared) {
    for (const area& each : map_.areas()) {
      if (each.traits & area::unwritten && bool(each.traits & area::shared) == is_shared) {
        std::memset(reinterpret_cast<void*>(each.start), poison_byte, each.size);
      }
    }
  }

  // Runs `work`, and ends the launch if that finds a race or runs out of memory.
  template <class Work>
  void guard(Work work) {
    run_ = {};
    try {
      work();
      if (!races_.found) {
        return;
      }
      note_race();
    } catch (const std::bad_alloc&) {
      finding_.kind = finding::no_memory;
    }
    cuda_mdspan_fail(failure::finding);
  }

  void catch_up() {
    if (pending_.size != 0) {
      guard([&] { settle(); });
    }
  }

  // Takes a plain access to one word, if that word's history makes it easy.
  [[gnu::always_inline]] bool is_taken(const area& place, std::uintptr_t address, unsigned bytes,
                                       unsigned traits, std::uintptr_t site) {
    unsigned& cell = place.cell(address);
    if (traits == writes) {
      catch_up();
    }
    return (traits == reads && races_.absorbs(cell, bytes, reads, site - kernel_)) ||
           (pending_.size == 0 && races_.takes_as_private(place, cell, bytes, traits, site - kernel_));
  }

  template <unsigned Traits>
  [[gnu::noinline]] void take_word(const area& place, std::uintptr_t address, std::uintptr_t site) {
    if (!is_taken(place, address, 15, Traits, site)) {
      examine(address, 4, Traits, site);
    } else if (Traits == writes && races_.is_common(place.cell(address))) {
      run_ = {&place, site, place.cell(address)};
    }
  }

  [[gnu::noinline]] void take_words(const area& place, std::uintptr_t address, std::size_t size,
                                    unsigned traits, std::uintptr_t site) {
    for (std::size_t done = 0, part; done != size; done += part, address += part) {
      part = std::min(size - done, 4 - address % 4);
      if (!is_taken(place, address, bytes_of(address, part), traits, site)) {
        return examine(address, size - done, traits, site, done != 0);
      }
    }
  }

  // With `is_rest`, the start of the access has been taken, and so was not unwritten.
  [[gnu::noinline]] void examine(std::uintptr_t address, std::size_t size, unsigned traits,
                                 std::uintptr_t site, bool is_rest = false) {
    const area* const place =
        size != 0 && address - stack_ >= stack_size_ ? locate(address, size, traits, site) : nullptr;
    if (!place || !place->cells) {
      return;
    }
    bool is_unwritten = !is_rest && place->traits & area::unwritten && traits & reads;
    guard([&] {
      // A copy announces its store and then its read, before it makes either.
      if (traits != reads ||
          (address < pending_.address + pending_.size && pending_.address < address + size)) {
        settle();
      }
      if (traits == (writes | is_volatile) && races_.order.has_fenced()) {
        traits |= is_atomic; // It sets a flag.
      }
      if ((traits & ~is_volatile) == writes) {
        overwritten_.resize(std::max(overwritten_.size(), size));
        size == 4 ? std::memcpy(overwritten_.data(), memory_at(address), 4)
                  : std::memcpy(overwritten_.data(), memory_at(address), size);
        pending_ = {place, address, site, size, traits};
      } else {
        each_word(address, size, [&](std::uintptr_t word, unsigned bytes) {
          // One written byte is enough, since a struct is copied with its padding.
          is_unwritten &= !races_.absorbs(place->cell(word), bytes, traits, site - kernel_) &&
                          !races_.access(*place, word, bytes, traits, site - kernel_) && is_unwritten &&
                          is_poison(word, bytes);
        });
      }
      if (traits & writes && traits & (is_atomic | is_volatile)) {
        races_.order.release(address, traits & is_for_block || place->traits & area::shared);
      }
    });
    if (is_unwritten) {
      // The block's other threads go on. If one of them writes there, that race is the better report.
      note(finding::unwritten_read, address, size, traits, site);
      cuda_mdspan_hold();
    }
  }

  // Ends the launch unless the access is allowed. The heap has no area.
  const area* locate(std::uintptr_t address, std::size_t size, unsigned traits, std::uintptr_t site) {
    const unsigned needed = traits & writes ? area::writable : 0;
    const area*& last = last_areas_[site % std::size(last_areas_)];
    if ((last->traits & needed) == needed && last->holds(address, size)) {
      return last;
    }
    if (const area* found = map_.find(address, size, needed)) {
      return last = found;
    }
    if (!device_heap::holds(address, size)) {
      note(map_.find(address, size, 0) ? finding::read_only : finding::outside, address, size, traits, site);
      cuda_mdspan_fail(failure::finding);
    }
    return nullptr;
  }

  void settle() {
    if (pending_.size == 0) {
      return;
    }
    const auto differs = [&](std::uintptr_t at) {
      return *memory_at(at) != overwritten_[at - pending_.address];
    };
    each_word(pending_.address, std::exchange(pending_.size, 0), [&](std::uintptr_t word, unsigned bytes) {
      const unsigned changed = pending_.place->cell(word) ? bytes_where(word, bytes, differs) : 0;
      races_.store(*pending_.place, word, bytes, changed, pending_.traits, pending_.site - kernel_);
    });
  }

  void note(decltype(finding::kind) kind, std::uintptr_t address, std::size_t size, unsigned traits,
            std::uintptr_t site) {
    if (const standpoint& here = races_.order.here(); finding_.kind == finding::none) {
      finding_ = {kind, address, size, {}, {here.time / moments_per_block, site, here.thread, traits}};
    }
  }

  void note_race() {
    const auto describe = [&](const record& each) {
      const unsigned thread = each.warp * 32 + __builtin_ctz(each.lanes);
      return finding::party{each.time / moments_per_block, kernel_ + each.site, thread, each.traits};
    };
    const race& found = *races_.found;
    finding_ = {finding::race, found.address, 1, describe(found.first), describe(found.second)};
  }

  void find_unwritten() {
    for (const area& each : map_.areas()) {
      std::size_t count = 0, last = -1;
      each_word(each.start, each.needed ? each.size : 0, [&](std::uintptr_t word, unsigned bytes) {
        const unsigned missing = bytes & ~races_.written_bytes(each, word);
        for (unsigned rest = missing && is_poison(word, missing) ? missing : 0; rest != 0; rest &= rest - 1) {
          const std::size_t offset = word + __builtin_ctz(rest) - each.start;
          if (each.needed[offset % each.element] &&
              std::exchange(last, offset / each.element) != offset / each.element) {
            note(finding::unwritten_result, each.start + offset, 0, 0, 0);
            finding_.size = ++count;
          }
        }
      });
      if (count != 0) {
        return;
      }
    }
  }

  std::uintptr_t stack_ = 0;
  std::size_t stack_size_ = 0;
  memory_map map_;
  race_finder races_;
  std::uintptr_t kernel_;
  pending_store pending_{};
  // A loop's store that is filling fresh words. All get one record, until anything else happens.
  struct {
    const area* place;
    std::uintptr_t site;
    unsigned record;
  } run_{};
  std::vector<unsigned char> overwritten_; // by the pending store
  finding finding_{};
  unsigned polls_ = 0;
  const area* last_areas_[2048]; // by site
};

} // namespace cuda_mdspan::detail::cpu
