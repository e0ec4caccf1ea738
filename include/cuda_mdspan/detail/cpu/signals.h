// Catches the processor's faults while a kernel runs. At other times the process's own handlers stand.
#pragma once

#include <cstddef>
#include <iterator>
#include <pthread.h>
#include <signal.h>

namespace cuda_mdspan::detail::cpu {

class signal_guard {
public:
  // The handler gets a stack of its own, since the fault may be that the kernel's has run out.
  signal_guard(void (*handler)(int, siginfo_t*, void*), char* stack, std::size_t size) {
    stack_t own{};
    own.ss_sp = stack, own.ss_size = size;
    sigaltstack(&own, &previous_stack_);
    struct sigaction action{};
    action.sa_sigaction = handler;
    // The handler never returns from a kernel's fault, so the signal must not be blocked during it.
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    lock();
    for (std::size_t i = 0; i != std::size(signals) && users_ == 0; ++i) {
      sigaction(signals[i], &action, &previous_[i]);
    }
    ++users_;
    unlock();
  }

  ~signal_guard() {
    lock();
    --users_;
    for (std::size_t i = 0; i != std::size(signals) && users_ == 0; ++i) {
      sigaction(signals[i], &previous_[i], nullptr);
    }
    unlock();
    sigaltstack(&previous_stack_, nullptr);
  }

  // Hands a signal that no kernel caused to whoever had it before. A fault recurs when the handler returns.
  static void pass_on(int signal, const siginfo_t& info) {
    for (std::size_t i = 0; i != std::size(signals); ++i) {
      if (signals[i] == signal) {
        sigaction(signal, &previous_[i], nullptr);
      }
    }
    if (info.si_code <= 0 || signal == SIGTRAP) {
      raise(signal);
    }
  }

private:
  static void lock() { pthread_mutex_lock(&mutex_); }
  static void unlock() { pthread_mutex_unlock(&mutex_); }

  static constexpr int signals[]{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
  static inline struct sigaction previous_[std::size(signals)];
  static inline pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  static inline const int survives_fork_ = pthread_atfork(lock, unlock, unlock);
  static inline int users_ = 0;
  stack_t previous_stack_;
};

} // namespace cuda_mdspan::detail::cpu
