// Streams, events, host functions and capture.
#pragma once

#include <thread>

#include "state.hpp"

struct CUevent_st {
  CUcontext context;
  Mark mark = {};
  CUgraph capture = nullptr;
  std::shared_ptr<double> time = {}; // Null if it takes none.
};

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int priority) {
  ENTER_CONTEXT;
  return put(stream, new_stream(current(), flags, priority));
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return cuStreamCreateWithPriority(stream, flags, 0);
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int priority) {
  ENTER;
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  return put(stream, new_stream(CUcontext(green), flags, priority));
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER_STREAM(stream);
  return put(&stream->is_destroyed, true);
}

CUresult cuStreamGetPriority(CUstream stream, int* priority) {
  ENTER_STREAM(stream);
  return put(priority, stream->priority);
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  ENTER_STREAM(stream);
  return put(flags, stream->flags);
}

CUresult cuStreamGetDevice(CUstream stream, CUdevice* device) {
  ENTER_STREAM(stream);
  return put(device, stream->context->device);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  ENTER_STREAM(stream);
  return put(context, stream->context);
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* context, CUgreenCtx* green) {
  ENTER_STREAM(stream);
  put(green, stream->context->parent ? CUgreenCtx(stream->context) : nullptr);
  return put(context, outermost(stream->context));
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  return cuStreamGetCtx_v2(stream, nullptr, green);
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER_STREAM(stream);
  return stream->queue.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
  enqueue(stream, [] { return true; });
  return wait_for(lock, end_of(stream));
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER_CONTEXT;
  const auto time = flags & CU_EVENT_DISABLE_TIMING ? nullptr : std::make_shared<double>();
  return put(event, new CUevent_st{outermost(current()), {}, nullptr, time});
}

CUresult cuEventDestroy(CUevent event) {
  ENTER;
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(event && event->context == outermost(stream->context), INVALID_HANDLE);
  if (!(event->capture = stream->capture))
    enqueue(stream, [=, time = event->time] { return put(time.get(), stream->clock) == CUDA_SUCCESS; });
  return put(&event->mark, end_of(stream));
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  ENTER;
  REQUIRE(start->time && end->time && start->mark.stream && end->mark.stream, INVALID_HANDLE);
  REQUIRE(start->mark.is_reached() && end->mark.is_reached(), NOT_READY);
  return put(milliseconds, *end->time - *start->time);
}

CUresult cuEventQuery(CUevent event) {
  ENTER;
  REQUIRE(!event->capture, CAPTURED_EVENT);
  return event->mark.is_reached() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  REQUIRE(!event->capture, CAPTURED_EVENT);
  return wait_for(lock, event->mark);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  ENTER_STREAM(stream);
  REQUIRE(!stream->capture || stream->capture == event->capture, STREAM_CAPTURE_ISOLATION);
  if (event->capture) { // It waits for all that has been captured, which includes the event.
    stream->newest = event->capture->nodes;
    return put(&stream->capture, event->capture);
  }
  return enqueue(stream, [mark = event->mark] { return mark.is_reached(); });
}

// As in the real driver, the function runs on another thread, and holds back its stream alone.
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  ENTER_STREAM(stream);
  return enqueue(stream, [=, is_done = std::shared_ptr<bool>()]() mutable {
    if (!is_done) {
      is_done = std::make_shared<bool>(false);
      std::thread([=] {
        function(data);
        std::unique_lock lock(driver.mutex);
        *is_done = true;
        run_queues();
      }).detach();
    }
    return *is_done;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  static thread_local CUstreamCaptureMode own = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(own, *mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  ENTER_STREAM(stream);
  REQUIRE(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED);
  REQUIRE(!stream->capture, ILLEGAL_STATE);
  return put(&stream->capture, new CUgraph_st{++driver.last_id, stream});
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode* waits,
                                     const CUgraphEdgeData*, size_t count, CUstreamCaptureMode) {
  ENTER_STREAM(stream);
  REQUIRE(!stream->capture, ILLEGAL_STATE);
  graph->origin = stream;
  stream->newest.assign(waits, waits + count);
  return put(&stream->capture, graph);
}

extern "C" CUresult cuStreamUpdateCaptureDependencies_v2(CUstream stream, CUgraphNode* waits,
                                                         const CUgraphEdgeData*, size_t count,
                                                         unsigned flags) {
  ENTER_STREAM(stream);
  REQUIRE(stream->capture && flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES, ILLEGAL_STATE);
  const auto& nodes = stream->capture->nodes;
  for (size_t at = 0; at < count; ++at)
    REQUIRE(std::count(waits, waits + at, waits[at]) == 0 &&
                std::count(nodes.begin(), nodes.end(), waits[at]),
            INVALID_VALUE);
  stream->newest.assign(waits, waits + count);
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  ENTER_STREAM(stream);
  const CUgraph capture = stream->capture;
  REQUIRE(capture && capture->origin == stream, ILLEGAL_STATE);
  for (CUstream other : driver.streams)
    if (other->capture == capture) {
      other->capture = nullptr;
      other->newest.clear();
    }
  return put(graph, capture);
}

extern "C" CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** newest,
                                              const CUgraphEdgeData** edges, size_t* count) {
  ENTER_STREAM(stream);
  if (stream == stream->context->legacy)
    for (CUstream other : driver.streams)
      REQUIRE(!(other->capture && are_coupled(stream, other)), STREAM_CAPTURE_IMPLICIT);
  if (const CUgraph capture = stream->capture) {
    static std::vector<CUgraphEdgeData> plain_edges;
    plain_edges.resize(stream->newest.size());
    put(id, capture->id);
    put(graph, capture);
    put(newest, stream->newest.data());
    put(edges, plain_edges.data());
    put(count, stream->newest.size());
  }
  return put(status, stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** newest, size_t* count) {
  return cuStreamGetCaptureInfo_v3(stream, status, id, graph, newest, nullptr, count);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo_v3(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}
