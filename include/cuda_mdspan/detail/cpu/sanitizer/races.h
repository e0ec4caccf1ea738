// Compares an access to one word with that word's history, and adds it.
#pragma once

#include <cuda_mdspan/detail/cpu/sanitizer/guesses.h>

namespace cuda_mdspan::detail::cpu {

class race_finder {
public:
  explicit race_finder(unsigned threads) : order(threads) {}

  ordering order;
  std::optional<race> found;

  // Whether a plain read of a whole word can be left out, by its cell alone.
  bool is_quiet(unsigned cell) const { return cell & history::only_read && !order.has_flags(); }

  bool is_common(unsigned cell) { return history_.newest(cell).is_common; }

  // Takes a read or an atomic that is like the word's last, as most are. Returns false for any other.
  [[gnu::always_inline]] bool absorbs(unsigned& cell, unsigned bytes, unsigned traits, int site) {
    record& last = history_.newest(cell);
    const standpoint& here = order.here();
    if (last.traits != traits || last.bytes != bytes) {
      return false;
    }
    if (last.time < here.barrier) {
      const bool is_implied = last.is_alone && last.time < start_of_block(here.time) && !order.has_flags();
      cell |= is_implied && traits == reads && bytes == 15 ? history::only_read : 0;
      return is_implied;
    }
    if (last.is_settled && !last.is_common && last.time == here.time && last.site == site &&
        last.warp == here.thread / 32) {
      return last.lanes |= 1u << here.thread % 32, true;
    }
    return last.is_settled && last.is_enough;
  }

  // Takes a plain access to a word that only this thread has touched, with no barrier since. Returns false
  // for any other, and where the value of a store would matter.
  [[gnu::always_inline]] bool takes_as_private(const area& place, unsigned& cell, unsigned bytes,
                                               unsigned traits, int site) {
    const deed now = order.here().as_deed();
    const auto is_private = [&](const record& each) {
      return each.time == now.time && each.lanes == now.lanes && each.warp == now.warp &&
             each.bytes == bytes && each.next == 0;
    };
    if (cell == 0) {
      if (!history_.has_room() || (traits == reads && place.traits & area::unwritten)) {
        return false;
      }
      // A thread that walks along an array needs only one record.
      record& before = history_.newest((&cell)[-1]);
      if (is_private(before) && before.site == site && before.traits == traits &&
          before.past == hides::nothing && !(place.traits & area::shared)) {
        return before.is_common = true, cell = (&cell)[-1], true;
      }
      record& own = history_.push(cell);
      own.time = now.time, own.lanes = now.lanes, own.site = site;
      own.warp = now.warp, own.traits = traits, own.bytes = bytes, own.past = hides::nothing;
      own.is_settled = own.is_alone = true, own.is_enough = own.is_common = false;
      return true;
    }
    record& last = history_.newest(cell);
    if (!is_private(last) || traits == reads) {
      return is_private(last) && last.is_store();
    }
    if (last.is_common ||
        !(last.traits == reads || (last.is_store() && last.past == hides::from_other_threads))) {
      return false;
    }
    last.traits = writes, last.site = site, last.past = hides::from_other_threads;
    return true;
  }

  // Takes a read or an atomic. Returns which of the bytes had been written.
  unsigned access(const area& place, std::uintptr_t word, unsigned bytes, unsigned traits, int site) {
    const standpoint& here = order.here();
    record own = make_record(bytes, traits, site);
    own.is_settled = true, own.is_alone = !(traits & is_for_block) && !(place.traits & area::shared);
    const moment block = start_of_block(here.time);
    unsigned written = 0, from_other_blocks = 0;
    unsigned known = 0;      // the bytes of stores that come before this access
    unsigned warps = 0;      // that have done the like since the last barrier
    bool is_implied = false; // Whatever races with this access races with one that is kept.
    std::optional<race> with_store;
    history_.walk(place.cell(word), bytes, since(place), [&](record& other) {
      const bool covers = (bytes & ~other.bytes) == 0;
      written |= other.traits & writes ? other.bytes : 0;
      if (own.conflicts_with(other)) {
        own.is_alone = false, own.is_settled &= block <= other.time && other.time < here.barrier;
        if (traits & (compares | swaps)) {
          guesses_.confirm(other, here, traits);
        }
        const unsigned lanes = unordered(word, other, own);
        if (other.is_store() && !(traits & writes)) {
          known |= lanes != other.lanes ? other.bytes : 0;
          is_implied |= covers && other.time == here.time && here.took_part(other.as_deed());
          if (lanes && (other.bytes & bytes & ~known)) {
            with_store = make_race(word, other, lanes, own);
          }
        } else if (lanes && guesses::candidate(other, own)) {
          guesses_.suspect(make_race(word, other, lanes, own));
        } else if (lanes) {
          found = make_race(word, other, lanes, own);
        }
      } else if (other.traits == traits) {
        // Any thread is outside one of two warps, so two of them stand for all.
        if (warps & (warps - 1) && other.time >= here.barrier && other.bytes == bytes) {
          other.lanes = 0;
        }
        thin(other, own, from_other_blocks);
        if (covers && other.lanes) {
          is_implied |= other.time < block && !order.has_flags();
          warps |= other.time >= here.barrier ? 1u << other.warp : 0;
        }
      }
    });
    // Stores that stand side by side are of one value, so a read may follow any of them.
    if (with_store && with_store->first.bytes & bytes & ~known) {
      found = with_store;
    }
    if (traits & (compares | swaps)) {
      guesses_.confirm(word, here, traits);
    }
    if (place.traits & area::unwritten && bytes & ~written) {
      own.is_settled = own.is_alone = false;
    }
    own.is_enough = (warps & ~(1u << own.warp)) != 0;
    if (!is_implied && (warps & (warps - 1)) == 0) {
      history_.push(place.cell(word), own);
    }
    return written & bytes;
  }

  // Takes a store that has been made, and that `changed` some of its bytes.
  void store(const area& place, std::uintptr_t word, unsigned bytes, unsigned changed, unsigned traits,
             int site) {
    const standpoint& here = order.here();
    const moment block = start_of_block(here.time);
    record own = make_record(bytes, traits, site);
    if (record& last = history_.newest(place.cell(word));
        !changed && is_alike(last, own) && last.past != hides::from_other_threads && !last.is_common) {
      last.lanes |= own.lanes;
      return;
    }
    unsigned from_other_blocks = 0;
    bool has_twin = false; // an unordered store of the same value
    std::optional<race> with_read;
    history_.walk(place.cell(word), bytes, since(place), [&](record& other) {
      const bool is_same = other.is_store() && !(other.bytes & changed);
      const hides visible = other.time < block ? hides::nothing : hides::from_other_blocks;
      if (is_same && other.past <= visible && here.unordered(other.as_deed())) {
        has_twin = true;
        own.past = std::max(own.past, other.time < block ? hides::nothing : other.past);
        thin(other, own, from_other_blocks);
      } else if (!own.conflicts_with(other)) {
        return;
      } else if (const unsigned lanes = unordered(word, other, own)) {
        (other.traits & writes ? found : with_read) = make_race(word, other, lanes, own);
      } else {
        const hides hidden = other.time == here.time ? hides::from_other_threads : visible;
        own.past = std::max(own.past, is_same ? std::min(other.past, hidden) : hidden);
        other.bytes &= ~bytes;
      }
    });
    // A read that follows a twin finds the same value either way.
    if (with_read && (changed || !has_twin)) {
      found = with_read;
    }
    history_.push(place.cell(word), own);
  }

  // Notes that the running thread has read a word atomically, and so comes after the atomics that wrote it.
  void observe(std::uintptr_t address, std::size_t size) {
    for (std::uintptr_t word = address & -4; word < address + size; word += 4) {
      observers_[word] = order.here().as_deed();
    }
    order.acquire(address);
  }

  unsigned written_bytes(const area& place, std::uintptr_t word) {
    unsigned written = 0;
    for (const record* each = &history_.newest(place.cell(word)); each->traits;
         each = &history_.newest(each->next)) {
      written |= each->traits & writes ? each->bytes : 0;
    }
    return written;
  }

  // When the launch is over, a suspect that has not turned out to be a guess is a race.
  void conclude() { found = guesses_.first_unconfirmed(); }

private:
  // How many like accesses by earlier blocks a word keeps. Only flags can order some and not all of them.
  static constexpr unsigned most_from_other_blocks = 4;

  record make_record(unsigned bytes, unsigned traits, int site) const {
    const deed now = order.here().as_deed();
    return {now.time, now.lanes, site, 0, std::uint8_t(now.warp), std::uint8_t(traits), std::uint8_t(bytes)};
  }

  race make_race(std::uintptr_t word, const record& other, unsigned lanes, const record& own) const {
    race made{word + __builtin_ctz(other.bytes & own.bytes), other, own};
    made.first.lanes = lanes, made.second.lanes = order.here().as_deed().lanes;
    return made;
  }

  // Each block has shared memory of its own.
  moment since(const area& place) const {
    return place.traits & area::shared ? start_of_block(order.here().time) : 0;
  }

  // Whether they differ only in their lanes.
  static bool is_alike(const record& one, const record& other) {
    return one.time == other.time && one.site == other.site && one.warp == other.warp &&
           one.bytes == other.bytes && one.traits == other.traits;
  }

  // The lanes of `other` that do not come before `own`, with which it conflicts.
  unsigned unordered(std::uintptr_t word, const record& other, const record& own) {
    if (!order.here().unordered(other.as_deed())) {
      return 0;
    }
    if (const record* read = guesses::candidate(own, other); read && guesses_.is_confirmed(*read)) {
      return 0;
    }
    if (other.traits & writes && other.traits & is_atomic) {
      const auto seen = observers_.find(word);
      if (seen != observers_.end() && seen->second.time >= other.time && !order.unordered(seen->second)) {
        return 0;
      }
    }
    return order.unordered(other.as_deed());
  }

  // Takes from `other` the lanes that `own` now stands for.
  void thin(record& other, record& own, unsigned& from_other_blocks) const {
    if (other.bytes & ~own.bytes) {
      return;
    }
    if (is_alike(other, own)) {
      own.lanes |= std::exchange(other.lanes, 0);
    } else if (other.time >= start_of_block(own.time)) {
      other.lanes = order.here().unordered(other.as_deed());
    } else if (++from_other_blocks > most_from_other_blocks) {
      other.lanes = 0;
    }
  }

  history history_;
  std::unordered_map<std::uintptr_t, deed> observers_; // the last of each word
  guesses guesses_;
};

} // namespace cuda_mdspan::detail::cpu
