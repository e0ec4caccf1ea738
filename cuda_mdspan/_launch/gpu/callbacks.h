// What the driver calls on a thread of its own. It must neither wait for the GIL nor call the driver.
#pragma once

#include <Python.h>

#include <atomic>
#include <chrono>
#include <future>
#include <thread>

// What a captured graph keeps alive. When the graph is gone this joins a list, which a later launch empties.
struct captured {
  PyObject* objects;
  captured* next;
};

static std::atomic<captured*> released{nullptr};

static void note_graph_gone(void* data) {
  auto* entry = static_cast<captured*>(data);
  entry->next = released.load();
  while (!released.compare_exchange_weak(entry->next, entry)) {
  }
}

static inline bool any_released() { return released.load(std::memory_order_relaxed); }
static inline captured* take_released() { return released.exchange(nullptr); }

// Deletes a DLPack tensor. Whoever waits for the stream then knows that it is gone, unless the producer's
// deleter is slow or needs the GIL: so it gets a thread of its own, and the wait for that has an end.
template <class Tensor>
static void delete_export(void* data) {
  auto* tensor = static_cast<Tensor*>(data);
  std::packaged_task<void()> task([tensor] { tensor->deleter(tensor); });
  const auto done = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return; // With no thread to be had, the export stays.
  }
  done.wait_for(std::chrono::milliseconds(100));
}
