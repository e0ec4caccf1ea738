// Runs the threads of one block, one at a time. Each runs until it exits or has to wait for others.
//
// A fiber takes one unstarted thread after another, so a block with no barrier is a plain loop.
#pragma once

#include <cuda_mdspan/detail/cpu/fiber.h>
#include <cuda_mdspan/detail/cpu/watcher.h>

namespace cuda_mdspan::detail::cpu {

__thread dims threadIdx, blockIdx, blockDim, gridDim;

// cuda_mdspan/_targets/cpu/runner.py fills this in.
struct launch {
  void* const* arguments;
  invoker invoke;
  void (*kernel)();
  char* (*find_dynamic_shared)(); // null if the kernel uses none
  std::size_t dynamic_shared_bytes;
  dims grid, block;
  unsigned long long next_block;
  bool reversed;
  watcher* sanitizer; // null if there is none
};

class scheduler {
public:
  // The scheduler whose kernel is running on this thread of the host, if any.
  static inline thread_local scheduler* running = nullptr;

  void configure(const launch& work) {
    launch_ = &work, sanitizer_ = work.sanitizer;
    count_ = 0;
    for (unsigned z = 0; z != work.block.z; ++z) {
      for (unsigned y = 0; y != work.block.y; ++y) {
        for (unsigned x = 0; x != work.block.x; ++x) {
          threads_[count_++].index = {x, y, z};
        }
      }
    }
  }

  // Returns when every thread has exited, or when one has called `abandon`.
  void run_block() {
    started_ = fibers_used_ = first_ready_ = end_ready_ = 0;
    alive_ = count_;
    arrived_ = {};
    is_stuck_ = has_held_ = false;
    for (unsigned first = 0; first < count_; first += 32) {
      warps_[first / 32] = {count_ - first >= 32 ? ~0u : (1u << (count_ - first)) - 1, 0};
    }
    launcher_.switch_to(next_fiber());
  }

  [[noreturn]] void abandon() {
    abandoned_.switch_to(launcher_);
    __builtin_unreachable();
  }

  void hold() {
    has_held_ = true;
    wait();
  }

  // Whether the very first stack can be had. Without it there is nowhere to report a failure from.
  bool can_start() { return fibers_[0].prepare(0, work); }

  bool is_stack_overflow(const void* address) const { return fiber_->guards(address); }

  tally barrier(int site, int line, int vote) {
    if (arrived_.threads == 0) {
      site_ = site, line_ = line, first_to_arrive_ = current_;
    } else if (site != site_) {
      const dims other = threads_[first_to_arrive_].index;
      const long long found[]{other.x, other.y, other.z, line_};
      cuda_mdspan_fail(failure::other_barrier, 4, found);
    }
    ++arrived_.threads;
    arrived_.in_favour += vote != 0;
    open_barrier_if_complete();
    wait();
    return tally_;
  }

  unsigned long long meet(warp_operation operation, unsigned mask, unsigned long long value,
                          unsigned argument) {
    thread& self = threads_[current_];
    const long long found[]{mask};
    if (!(mask >> current_ % 32 & 1)) {
      cuda_mdspan_fail(failure::not_in_mask, 1, found);
    }
    self.operation = operation, self.mask = mask, self.value = value, self.argument = argument;
    warps_[current_ / 32].waiting |= 1u << current_ % 32;
    release_if_complete(current_);
    wait();
    if (is_stuck_) {
      cuda_mdspan_fail(failure::stuck_in_warp, 1, found);
    }
    return self.result;
  }

private:
  static constexpr unsigned max_threads = 1024;

  struct thread {
    dims index;
    unsigned mask, argument;
    warp_operation operation;
    fiber* home;
    unsigned long long value, result;
  };

  struct warp {
    unsigned alive, waiting;
  };

  static void work() {
    scheduler& self = *running;
    const launch& job = *self.launch_;
    dims& index = threadIdx;
    while (self.started_ != self.count_) {
      self.current_ = self.in_order(self.started_++, self.count_);
      index = self.threads_[self.current_].index;
      self.announce_thread();
      try {
        job.invoke(job.kernel, job.arguments);
      } catch (...) { // CCCL throws on the host where it traps on the device.
        self.threw_ = true;
      }
      self.retire();
    }
    if (self.sanitizer_ && self.alive_ == 0) {
      self.sanitizer_->end_block();
    }
    fiber& finished = *self.fiber_;
    finished.switch_to(self.alive_ != 0 ? self.next_fiber() : self.launcher_);
  }

  void announce_thread() {
    if (sanitizer_) {
      sanitizer_->resume(current_, fiber_->stack(), fiber::stack_bytes);
    }
  }

  unsigned in_order(unsigned turn, unsigned count) const {
    return launch_->reversed ? count - 1 - turn : turn;
  }

  // Nobody waits for a thread that has exited, so its exit may be what the others were waiting for.
  void retire() {
    if (threw_) {
      threw_ = false;
      cuda_mdspan_fail(failure::trap);
    }
    warp& own = warps_[current_ / 32];
    own.alive &= ~(1u << current_ % 32);
    --alive_;
    for (unsigned lanes = own.waiting; lanes != 0; lanes &= (lanes - 1) & own.waiting) {
      release_if_complete(current_ / 32 * 32 + __builtin_ctz(lanes));
    }
    if (arrived_.threads != 0) {
      open_barrier_if_complete();
    }
  }

  void wait() {
    fiber& own = *(threads_[current_].home = fiber_);
    if (context& next = next_fiber(); &next != &own) {
      own.switch_to(next);
    }
    announce_thread();
  }

  context& next_fiber() {
    if (first_ready_ == end_ready_ && started_ != count_) {
      if (!fibers_[fibers_used_].prepare(fibers_used_, work)) {
        cuda_mdspan_fail(failure::no_memory);
      }
      return *(fiber_ = &fibers_[fibers_used_++]);
    }
    if (first_ready_ == end_ready_) {
      break_standstill();
    }
    current_ = ready_[first_ready_++ % max_threads];
    threadIdx = threads_[current_].index;
    return *(fiber_ = threads_[current_].home);
  }

  void make_ready(unsigned number) { ready_[end_ready_++ % max_threads] = number; }

  void open_barrier_if_complete() {
    if (static_cast<unsigned>(arrived_.threads) == alive_) {
      if (sanitizer_) {
        sanitizer_->pass_barrier();
      }
      tally_ = arrived_;
      arrived_ = {};
      for (unsigned turn = 0; turn != count_; ++turn) {
        if (const unsigned number = in_order(turn, count_); warps_[number / 32].alive >> number % 32 & 1) {
          make_ready(number);
        }
      }
    }
  }

  // The lanes that wait in the same operation as thread `number`.
  unsigned partners(unsigned number) const {
    const thread& own = threads_[number];
    unsigned found = 0;
    for (unsigned lanes = warps_[number / 32].waiting; lanes != 0; lanes &= lanes - 1) {
      const thread& other = threads_[number / 32 * 32 + __builtin_ctz(lanes)];
      if (other.operation == own.operation && other.mask == own.mask &&
          (own.operation != warp_operation::active ||
           (other.argument == own.argument && other.value == own.value))) {
        found |= lanes & -lanes;
      }
    }
    return found;
  }

  void release_if_complete(unsigned number) {
    const warp& own = warps_[number / 32];
    const unsigned needed = threads_[number].mask & own.alive;
    if ((needed & ~own.waiting) == 0 && partners(number) == needed) {
      // Shuffles and votes order no memory.
      if (sanitizer_ && threads_[number].operation == warp_operation::sync) {
        sanitizer_->meet(number / 32, threads_[number].mask);
      }
      release(number / 32, needed);
    }
  }

  void release(unsigned warp_number, unsigned group) {
    thread* lanes = threads_ + warp_number * 32;
    warps_[warp_number].waiting &= ~group;
    for (unsigned turn = 0; turn != 32; ++turn) {
      if (const unsigned lane = in_order(turn, 32); group >> lane & 1) {
        lanes[lane].result = outcome(lanes[lane], lanes, group);
        make_ready(warp_number * 32 + lane);
      }
    }
  }

  static unsigned long long outcome(const thread& own, const thread* lanes, unsigned group) {
    if (own.operation == warp_operation::sync) {
      return 0;
    }
    if (own.operation == warp_operation::shuffle) {
      // On a GPU the value of an absent lane is undefined. These bits are a NaN, which gets noticed.
      return group >> own.argument & 1 ? lanes[own.argument].value : ~0ull;
    }
    unsigned found = 0;
    for (unsigned left = group; left != 0; left &= left - 1) {
      const unsigned long long value = lanes[__builtin_ctz(left)].value;
      if (own.operation == warp_operation::ballot ? value != 0 : value == own.value) {
        found |= left & -left;
      }
    }
    return found;
  }

  // No thread can go on. The __activemask that stands first in the source has then seen all the lanes that
  // will come. Anything else is a deadlock, which a waiting lane is woken to report from its own line.
  void break_standstill() {
    unsigned stuck = 0, first = max_threads;
    for (unsigned number = count_; number-- != 0;) {
      if (warps_[number / 32].waiting >> number % 32 & 1) {
        stuck = number;
        if (threads_[number].operation == warp_operation::active &&
            (first == max_threads || threads_[number].argument < threads_[first].argument)) {
          first = number;
        }
      }
    }
    if (first != max_threads) {
      return release(first / 32, partners(first));
    }
    if (has_held_) {
      sanitizer_->end_block();
      cuda_mdspan_fail(failure::finding);
    }
    is_stuck_ = true;
    make_ready(stuck);
  }

  const launch* launch_;
  watcher* sanitizer_;
  unsigned count_, started_, alive_, current_, fibers_used_, first_ready_, end_ready_, first_to_arrive_;
  int site_, line_;
  tally arrived_, tally_;
  bool is_stuck_, has_held_, threw_ = false;
  fiber* fiber_;
  context launcher_, abandoned_;
  warp warps_[max_threads / 32];
  unsigned short ready_[max_threads];
  thread threads_[max_threads];
  fiber fibers_[max_threads];
};

} // namespace cuda_mdspan::detail::cpu
