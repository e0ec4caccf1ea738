// The runner: the library that takes a launch through its blocks, and records how a kernel failed.
// cuda_mdspan/_targets/cpu/runner.py compiles it once, and calls it.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <new>
#include <unwind.h>

#include <cuda_mdspan/detail/cpu/scheduler.h>
#include <cuda_mdspan/detail/cpu/signals.h>

#define __device__
#define __noinline__
#include <cuda_mdspan/detail/bounds/overlap.cuh>

namespace cuda_mdspan::detail::cpu {

// cuda_mdspan/_targets/cpu/faults.py reads this.
struct report {
  static constexpr unsigned max_rank = 32, max_depth = 32;
  failure kind;
  unsigned rank, depth;
  dims block, thread;
  const char* text;
  long long found[max_rank], extents[max_rank];
  std::uintptr_t calls[max_depth];
  call_log log;
};

// What one launch at a time needs. It is kept for the next, since fresh stacks are costly.
struct workspace : scheduler {
  report* outcome;
  char signal_stack[128 << 10];
};

inline report& current_report() { return *static_cast<workspace*>(scheduler::running)->outcome; }

inline _Unwind_Reason_Code note_call(_Unwind_Context* frame, void*) {
  report& record = current_report();
  int is_exact = 0;
  const std::uintptr_t address = _Unwind_GetIPInfo(frame, &is_exact);
  record.calls[record.depth++] = address - !is_exact; // A return address may belong to the next line.
  return record.depth == report::max_depth ? _URC_END_OF_STACK : _URC_NO_REASON;
}

// Tells the callers of one function apart. A GPU's compiler inlines it into each, so their lanes stay apart.
inline unsigned long long hash_calls() {
  unsigned long long hash = 0;
  const auto add_call = [](_Unwind_Context* frame, void* total) {
    auto& sum = *static_cast<unsigned long long*>(total);
    sum = (sum ^ _Unwind_GetIP(frame)) * 0x9e3779b97f4a7c15;
    return _URC_NO_REASON;
  };
  _Unwind_Backtrace(add_call, &hash);
  return hash;
}

inline void on_signal(int signal, siginfo_t* info, void*) {
  if (!scheduler::running || info->si_code <= 0) {
    return signal_guard::pass_on(signal, *info);
  }
  if (signal != SIGSEGV && signal != SIGBUS) {
    cuda_mdspan_fail(signal == SIGFPE ? failure::division : failure::trap);
  }
  // An address that no process can have comes as null, with SI_KERNEL.
  const long long address = reinterpret_cast<std::intptr_t>(info->si_addr), near_null = 1 << 20;
  if (info->si_code != SI_KERNEL && -near_null < address && address < near_null) {
    cuda_mdspan_fail(failure::null_access);
  }
  cuda_mdspan_fail(scheduler::running->is_stack_overflow(info->si_addr) ? failure::stack_overflow
                                                                        : failure::bad_access);
}

inline long long milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000ll + now.tv_nsec / 1000000;
}

// A block finds its dynamic shared memory full of NaNs, and must leave those past its end as they are.
inline void run_block(workspace& space, const launch& work) {
  if (work.sanitizer) { // It watches shared memory itself.
    work.sanitizer->start_block(work.next_block - 1);
  }
  if (work.sanitizer || !work.find_dynamic_shared) {
    return space.run_block();
  }
  constexpr std::size_t margin = 1024;
  constexpr char filling = char(0xff);
  char *const start = work.find_dynamic_shared(), *const end = start + work.dynamic_shared_bytes;
  std::memset(start, filling, work.dynamic_shared_bytes + margin);
  space.run_block();
  const bool is_intact = *end == filling && std::memcmp(end, end + 1, margin - 1) == 0;
  if (report& record = *space.outcome; !is_intact && record.kind == failure::none) {
    record.kind = failure::shared_overrun, record.block = blockIdx;
    record.rank = 1, record.found[0] = work.dynamic_shared_bytes;
  }
}

// How -fsanitize=bounds describes a subscript.
struct subscript {
  struct type {
    unsigned short kind, signedness_and_width;
    char name[1];
  };
  const char* file;
  unsigned line, column;
  const type *array, *index;
};

#pragma GCC visibility push(default)
extern "C" {

workspace* cuda_mdspan_new_workspace() { return new (std::nothrow) workspace; }

// Runs blocks for a moment, and returns whether some are left. Between calls Python can see Ctrl-C.
bool cuda_mdspan_run(workspace* space, launch* work, report* outcome) {
  if (!space || !space->can_start()) {
    outcome->kind = failure::no_memory;
    return false;
  }
  const signal_guard guard(on_signal, space->signal_stack, sizeof space->signal_stack);
  const dims grid = gridDim = work->grid;
  const unsigned long long blocks = 1ull * grid.x * grid.y * grid.z;
  const long long deadline = milliseconds() + 50;
  blockDim = work->block;
  space->outcome = outcome;
  space->configure(*work);
  scheduler::running = space;
  do {
    const unsigned long long number = work->next_block++, row = number / grid.x;
    blockIdx = {unsigned(number % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)};
    run_block(*space, *work);
  } while (outcome->kind == failure::none && work->next_block != blocks && milliseconds() < deadline);
  scheduler::running = nullptr;
  std::fflush(stdout);
  if (const call_log& log = outcome->log; outcome->kind == failure::none && work->next_block == blocks &&
                                          (log.balance || log.by_idle_blocks & ~log.by_first_thread)) {
    outcome->kind = failure(fault::divergent_call);
  }
  return outcome->kind == failure::none && work->next_block != blocks;
}

tally cuda_mdspan_barrier(int site, int line, int vote) noexcept {
  return scheduler::running->barrier(site, line, vote);
}

unsigned long long cuda_mdspan_warp(warp_operation operation, unsigned mask, unsigned long long value,
                                    unsigned argument) noexcept {
  return scheduler::running->meet(operation, mask, operation == warp_operation::active ? hash_calls() : value,
                                  argument);
}

bool cuda_mdspan_find_overlap(int rank, const long long* extents, const footprint& first,
                              const footprint& second, overlap_term* terms, long long* i,
                              long long* j) noexcept {
  return find_overlap(rank, extents, first, second, terms, i, j);
}

call_log* cuda_mdspan_call_log() noexcept { return &current_report().log; }

void cuda_mdspan_hold() noexcept { scheduler::running->hold(); }

void cuda_mdspan_fail(failure kind, unsigned rank, const long long* found,
                      const long long* extents) noexcept {
  // The backtrace of a ruined stack may fault too, and the first failure is the one to tell.
  if (report& record = current_report(); record.kind == failure::none) {
    record.kind = kind;
    record.rank = rank < report::max_rank ? rank : report::max_rank;
    record.block = blockIdx, record.thread = threadIdx;
    for (unsigned r = 0; r != record.rank; ++r) {
      record.found[r] = found[r], record.extents[r] = extents ? extents[r] : 0;
    }
    _Unwind_Backtrace(note_call, nullptr);
  }
  scheduler::running->abandon();
}

void cuda_mdspan_assert_fail(const char* condition, const char*, unsigned, const char*) {
  current_report().text = condition;
  cuda_mdspan_fail(failure::assertion);
}

// A kernel's calls of exit come here. That is how cuda::std::terminate ends on the host.
void __wrap_exit(int) { cuda_mdspan_fail(failure::trap); }

void __ubsan_handle_missing_return(void*) { cuda_mdspan_fail(failure::missing_return); }

void __ubsan_handle_divrem_overflow_abort(void*, void*, void*) { cuda_mdspan_fail(failure::division); }

void __ubsan_handle_out_of_bounds_abort(const subscript* where, long long index) {
  const unsigned info = where->index->signedness_and_width, bits = 1u << (info >> 1);
  if (info & 1 && bits < 64) {
    index = static_cast<long long>(static_cast<unsigned long long>(index) << (64 - bits)) >> (64 - bits);
  }
  current_report().text = where->array->name;
  cuda_mdspan_fail(failure::bad_subscript, 1, &index);
}
}
#pragma GCC visibility pop

} // namespace cuda_mdspan::detail::cpu
