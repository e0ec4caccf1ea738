// A stand-in for the CUDA driver, with two devices. Memory is the host's, and a launch is logged and not run.
// Streams are real queues, so that a test can hold one back and see what waits for it.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

constexpr int device_count = 2;

// Queued work. It returns false for as long as it has to wait.
using Work = std::function<bool()>;

struct CUctx_st {
  int device;
  unsigned long long id;
  CUcontext parent = nullptr; // Only a green context has one.
  CUstream legacy = nullptr;
};

struct CUstream_st {
  CUcontext context;
  unsigned flags;
  int priority;
  std::deque<Work> queue = {};
  size_t queued = 0, finished = 0;
  CUgraph capture = nullptr;
  std::vector<CUgraphNode> newest = {}; // What its next node will wait for.
  bool is_destroyed = false;
  double clock = 0; // In milliseconds. Only launches take time: a microsecond for each block.
};

// A place in a stream's queue.
struct Mark {
  CUstream stream = nullptr;
  size_t position = 0;
  bool is_reached() const { return !stream || stream->finished >= position; }
};

struct CUkern_st {
  CUlibrary library;
  std::string name;
  std::map<size_t, std::pair<size_t, size_t>> parameters = {}; // The offset and size of each.
  std::map<CUfunction_attribute, int> attributes = {};
  std::map<CUcontext, CUfunction> functions = {};
};

// The driver takes a CUkernel wherever it takes a CUfunction.
struct CUfunc_st : CUkern_st {
  CUkernel kernel = nullptr;
  CUcontext context = nullptr;
};

struct Launch {
  CUfunction function;
  CUcontext context;
  unsigned grid[3], block[3], cluster[3], shared;
  int priority;
  std::vector<std::string> arguments = {};
};

struct CUgraphNode_st {
  Launch launch = {};
  Work work = {}; // Empty for a launch.
  std::vector<CUgraphNode> waits = {};
  CUDA_CONDITIONAL_NODE_PARAMS condition = {};
  CUgraph body = nullptr; // Only a conditional node has one.
};

struct CUgraph_st {
  unsigned long long id;
  CUstream origin;
  std::vector<CUgraphNode> nodes = {};
  std::vector<std::shared_ptr<void>> objects = {};
};

struct Allocation {
  size_t size;
  int device;
  CUmemorytype type;
  bool is_managed;
};

struct Driver {
  std::mutex mutex;
  std::condition_variable progress;
  bool is_started = false, is_forked = false;
  CUresult fault = CUDA_SUCCESS;
  unsigned long long last_id = 0;
  CUcontext primary[device_count] = {};
  std::map<CUdevice_attribute, int> attributes[device_count];
  std::vector<CUstream> streams;
  std::map<CUdeviceptr, Allocation> allocations;
  std::string log;
};

// Never destroyed, since Python makes calls as it exits.
inline Driver& driver = *new Driver;
inline thread_local std::vector<CUcontext> context_stack;

#define REQUIRE(condition, error)                                                                            \
  if (!(condition))                                                                                          \
  return CUDA_ERROR_##error

// The start of a call that goes on working after a kernel's fault.
#define ENTER_QUERY                                                                                          \
  REQUIRE(driver.is_started && !driver.is_forked, NOT_INITIALIZED);                                          \
  std::unique_lock lock(driver.mutex)

#define ENTER                                                                                                \
  ENTER_QUERY;                                                                                               \
  if (driver.fault)                                                                                          \
  return driver.fault

#define ENTER_CONTEXT                                                                                        \
  ENTER;                                                                                                     \
  REQUIRE(current(), INVALID_CONTEXT)

// Also turns a default stream's handle into the current context's own.
#define ENTER_STREAM(stream)                                                                                 \
  ENTER;                                                                                                     \
  REQUIRE(resolve(stream), INVALID_CONTEXT);                                                                 \
  REQUIRE(!stream->is_destroyed, INVALID_HANDLE)

inline CUcontext current() { return context_stack.empty() ? nullptr : context_stack.back(); }
inline CUcontext outermost(CUcontext context) { return context->parent ? context->parent : context; }

inline bool resolve(CUstream& stream) {
  if (stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD)
    return true;
  return current() && (stream = outermost(current())->legacy);
}

// Gives an optional result.
template <class T, class U>
CUresult put(T* out, U value) {
  if (out)
    *out = value;
  return CUDA_SUCCESS;
}

inline CUstream new_stream(CUcontext context, unsigned flags, int priority) {
  return driver.streams.emplace_back(new CUstream_st{context, flags, priority});
}

inline Mark end_of(CUstream stream) { return {stream, stream->queued}; }

inline void run_queues() {
  for (bool moved = true; moved;) {
    moved = false;
    for (CUstream stream : driver.streams)
      for (; !stream->queue.empty() && stream->queue.front()(); moved = true) {
        stream->queue.pop_front();
        ++stream->finished;
      }
  }
  driver.progress.notify_all();
}

// The legacy default stream and the blocking streams of its context wait for each other.
inline bool are_coupled(CUstream first, CUstream second) {
  const CUstream legacy = first->context->legacy;
  return first != second && first->context == second->context && (first == legacy || second == legacy) &&
         !((first->flags | second->flags) & CU_STREAM_NON_BLOCKING);
}

inline CUresult capture(CUstream stream, Launch launch, Work work) {
  stream->newest = {stream->capture->nodes.emplace_back(new CUgraphNode_st{launch, work, stream->newest})};
  return CUDA_SUCCESS;
}

inline CUresult enqueue(CUstream stream, Work work) {
  if (stream->capture)
    return capture(stream, {}, work);
  for (CUstream other : driver.streams)
    if (are_coupled(stream, other) && !other->queue.empty()) {
      stream->queue.push_back([mark = end_of(other)] { return mark.is_reached(); });
      ++stream->queued;
    }
  stream->queue.push_back(work);
  ++stream->queued;
  run_queues();
  return CUDA_SUCCESS;
}

inline CUresult wait_for(std::unique_lock<std::mutex>& lock, Mark mark) {
  driver.progress.wait(lock, [&] { return mark.is_reached(); });
  return driver.fault;
}

inline CUresult synchronize(std::unique_lock<std::mutex>& lock, CUcontext context) {
  std::vector<Mark> marks;
  for (CUstream stream : driver.streams)
    if (outermost(stream->context) == outermost(context)) {
      REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
      marks.push_back(end_of(stream));
    }
  for (Mark mark : marks)
    wait_for(lock, mark);
  return driver.fault;
}

inline CUresult allocate(CUdeviceptr* address, Allocation allocation) {
  REQUIRE(allocation.size < size_t{16} << 30, OUT_OF_MEMORY);
  *address = CUdeviceptr(std::aligned_alloc(512, allocation.size / 512 * 512 + 512));
  driver.allocations[*address] = allocation;
  return CUDA_SUCCESS;
}
