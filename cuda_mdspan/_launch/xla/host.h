// Calls the CPU target's runner from one of XLA's threads, as _targets/cpu/runner.py does from Python's.
#pragma once

#include <cfenv>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

namespace xla_handler {

struct host_launch {
  uintptr_t run, new_workspace; // the runner's functions
  std::vector<char> launch;     // Its first field is the arguments' address.
  size_t report_size;           // Its first field is 0 unless the kernel failed.
};

// By runner, since each compiler builds its own.
static auto& idle_workspaces = *new std::multimap<uintptr_t, void*>;
static auto& workspaces_mutex = *new std::mutex;

static void* take_workspace(const host_launch& work) {
  const std::lock_guard lock(workspaces_mutex);
  const auto idle = idle_workspaces.extract(work.run);
  return idle ? idle.mapped() : reinterpret_cast<void* (*)()>(work.new_workspace)();
}

// XLA's threads flush subnormal numbers to zero, which a kernel does not. Returns what to restore.
static std::fenv_t keep_subnormals() {
  std::fenv_t of_xla;
  std::fegetenv(&of_xla);
  std::fesetenv(FE_DFL_ENV);
  return of_xla;
}

// Returns the runner's report if the kernel failed, and else nothing.
static std::vector<char> run_on_host(const host_launch& work, void** arguments) {
  std::vector<char> launch = work.launch, report(work.report_size);
  std::memcpy(launch.data(), &arguments, sizeof arguments);
  void* workspace = take_workspace(work);
  const std::fenv_t of_xla = keep_subnormals();
  while (reinterpret_cast<bool (*)(void*, void*, void*)>(work.run)(workspace, launch.data(), report.data())) {
  }
  std::fesetenv(&of_xla);
  if (workspace) {
    const std::lock_guard lock(workspaces_mutex);
    idle_workspaces.emplace(work.run, workspace);
  }
  unsigned failure;
  std::memcpy(&failure, report.data(), sizeof failure);
  return failure ? report : std::vector<char>();
}

} // namespace xla_handler
