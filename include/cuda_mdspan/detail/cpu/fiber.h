// Stacks, and switching between them. Each CUDA thread that has to wait keeps a stack of its own.
#pragma once

#include <cstddef>
#include <sys/mman.h>

#include <cuda_mdspan/detail/cpu/watcher.h>

#if defined(__x86_64__) && !defined(CUDA_MDSPAN_PORTABLE_FIBERS)

// Only what a call must preserve is saved. swapcontext is far slower, as it also makes a system call.
extern "C" void cuda_mdspan_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .type cuda_mdspan_switch, @function
cuda_mdspan_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .size cuda_mdspan_switch, . - cuda_mdspan_switch
  .popsection
)");

namespace cuda_mdspan::detail::cpu {

class context {
public:
  void prepare(char* stack, std::size_t size, void (*entry)()) {
    constexpr int saved_registers = 6;
    void** top = reinterpret_cast<void**>(stack + size);
    top[-1] = nullptr; // A null return address ends a backtrace.
    top[-2] = reinterpret_cast<void*>(entry);
    pointer_ = top - 2 - saved_registers;
  }
  void switch_to(context& next) { cuda_mdspan_switch(&pointer_, next.pointer_); }

private:
  void* pointer_;
};

} // namespace cuda_mdspan::detail::cpu

#else

#include <ucontext.h>

namespace cuda_mdspan::detail::cpu {

class context {
public:
  void prepare(char* stack, std::size_t size, void (*entry)()) {
    getcontext(&state_);
    state_.uc_stack = {stack, 0, size};
    state_.uc_link = nullptr;
    makecontext(&state_, entry, 0);
  }
  void switch_to(context& next) { swapcontext(&state_, &next.state_); }

private:
  ucontext_t state_;
};

} // namespace cuda_mdspan::detail::cpu

#endif

namespace cuda_mdspan::detail::cpu {

class fiber : public context {
public:
  // Returns false if there is no memory for the stack. `number` staggers the tops of the stacks, which
  // would otherwise all compete for the same cache lines.
  bool prepare(unsigned number, void (*entry)()) {
    if (!memory_) {
      const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
      void* mapped = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
      if (mapped == MAP_FAILED) {
        return false;
      }
      if (mprotect(mapped, guard_bytes, PROT_NONE) != 0) {
        munmap(mapped, guard_bytes + stack_bytes);
        return false;
      }
      memory_ = static_cast<char*>(mapped);
    }
    context::prepare(memory_ + guard_bytes, stack_bytes - stack_headroom - number % 128 * 320, entry);
    return true;
  }

  bool guards(const void* address) const { return address >= memory_ && address < stack(); }
  const char* stack() const { return memory_ + guard_bytes; }

  // A GPU thread has at most 512 KiB of local memory. Pages that are never touched cost nothing.
  static constexpr std::size_t stack_bytes = (640 << 10) + stack_headroom, guard_bytes = 64 << 10;

private:
  char* memory_ = nullptr;
};

} // namespace cuda_mdspan::detail::cpu
