// Launches and graphs. A launch is logged when its turn comes.
#pragma once

#include <algorithm>
#include <sstream>
#include <thread>

#include "state.hpp"

struct CUgraphExec_st {
  std::map<CUgraphNode, CUgraphNode_st> nodes;
  std::map<CUgraphNode, std::vector<CUgraphNode>>
      orders; // Of each conditional node's body, and of the graph.
  std::vector<std::shared_ptr<void>> objects;
  bool uses_node_priority;
};

struct CUuserObject_st {
  std::weak_ptr<void> object;
  unsigned references; // The caller's, for which `owned` stands.
  std::shared_ptr<void> owned;
};

inline std::vector<std::string> copy_arguments(CUfunction function, void** arguments) {
  std::vector<std::string> copies;
  for (auto [index, place] : function->parameters)
    copies.emplace_back(static_cast<const char*>(arguments[index]), place.second);
  return copies;
}

// One line of JSON.
inline bool log_launch(const Launch& launch, CUstream stream) {
  stream->clock += 1e-3 * launch.grid[0] * launch.grid[1] * launch.grid[2];
  std::ostringstream line;
  line << "{\"name\": \"" << launch.function->name << "\", \"device\": " << launch.context->device
       << ", \"context\": " << uintptr_t(launch.context)
       << ", \"library\": " << uintptr_t(launch.function->library)
       << ", \"stream\": " << uintptr_t(stream == stream->context->legacy ? CU_STREAM_LEGACY : stream)
       << ", \"priority\": " << launch.priority << ", \"shared\": " << launch.shared;
  for (auto [key, axes] :
       {std::pair{"grid", launch.grid}, {"block", launch.block}, {"cluster", launch.cluster}})
    line << ", \"" << key << "\": [" << axes[0] << ", " << axes[1] << ", " << axes[2] << "]";
  line << ", \"arguments\": [";
  for (const std::string& argument : launch.arguments) {
    line << (&argument == launch.arguments.data() ? "[" : ", [");
    for (size_t i = 0; i < argument.size(); ++i)
      line << (i ? ", " : "") << int(uint8_t(argument[i]));
    line << "]";
  }
  driver.log += line.str() + "]}\n";
  return true;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments, void**) {
  CUstream stream = config->hStream;
  ENTER_STREAM(stream);
  REQUIRE(function && (!function->context || function->context == outermost(stream->context)),
          INVALID_HANDLE);
  REQUIRE(config->gridDimX && config->gridDimY && config->gridDimZ, INVALID_VALUE);
  Launch launch = {function,
                   stream->context,
                   {config->gridDimX, config->gridDimY, config->gridDimZ},
                   {config->blockDimX, config->blockDimY, config->blockDimZ},
                   {},
                   config->sharedMemBytes,
                   stream->priority,
                   copy_arguments(function, arguments)};
  for (auto attribute = config->attrs; attribute < config->attrs + config->numAttrs; ++attribute) {
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
      launch.priority = attribute->value.priority;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      std::memcpy(launch.cluster, &attribute->value.clusterDim, sizeof launch.cluster);
  }
  if (!stream->capture)
    return enqueue(stream, [=] { return log_launch(launch, stream); });
  // A node keeps the context and the priority that it was captured with.
  return capture(stream, launch, {});
}

// A handle is the address of its value, which starts as one that is likely to be wrong.
CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* handle, CUgraph, CUcontext, unsigned,
                                        unsigned) {
  ENTER;
  return put(handle, CUgraphConditionalHandle(new bool(true)));
}

extern "C" CUresult cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* waits,
                                      const CUgraphEdgeData*, size_t count, CUgraphNodeParams* given) {
  ENTER;
  REQUIRE(given->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && given->conditional.size == 1, NOT_SUPPORTED);
  const auto body = new CUgraph_st{++driver.last_id, nullptr};
  *node =
      graph->nodes.emplace_back(new CUgraphNode_st{{}, {}, {waits, waits + count}, given->conditional, body});
  return put(&given->conditional.phGraph_out, &(*node)->body);
}

// The newest node that is ready runs first, so that a missing edge shows.
inline void instantiate(CUgraphExec result, CUgraphNode parent, CUgraph graph) {
  std::map<CUgraphNode, size_t> depths;
  for (CUgraphNode node : graph->nodes) {
    result->nodes[node] = *node;
    for (CUgraphNode earlier : node->waits)
      depths[node] = std::max(depths[node], depths[earlier] + 1);
    if (node->body)
      instantiate(result, node, node->body);
  }
  auto& order = result->orders[parent] = {graph->nodes.rbegin(), graph->nodes.rend()};
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return depths[a] < depths[b]; });
}

// The one kernel that runs is that of detail/flag.cuh. A loop goes round at most thrice, as no other can end
// it.
inline bool run_node(const CUgraphExec_st& graph, CUgraphNode original, CUstream stream) {
  CUgraphNode_st node = graph.nodes.at(original);
  if (node.body) {
    const int most = node.condition.type == CU_GRAPH_COND_TYPE_WHILE ? 3 : 1;
    for (int round = 0; round < most && *reinterpret_cast<bool*>(node.condition.handle); ++round)
      for (CUgraphNode member : graph.orders.at(original))
        run_node(graph, member, stream);
    return true;
  }
  if (node.work)
    return node.work();
  if (node.launch.function->name == "cuda_mdspan_test_flag") {
    const auto word = [&](int at) { return *reinterpret_cast<uintptr_t*>(node.launch.arguments[at].data()); };
    const auto flag = reinterpret_cast<const char*>(word(0));
    return put(reinterpret_cast<bool*>(word(2)),
               std::any_of(flag, flag + word(1), [](char c) { return c; })) == CUDA_SUCCESS;
  }
  if (!graph.uses_node_priority)
    node.launch.priority = stream->priority;
  return log_launch(node.launch, stream);
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* result) {
  ENTER;
  const Launch& launch = node->launch;
  return put(result, CUDA_KERNEL_NODE_PARAMS{launch.function, launch.grid[0], launch.grid[1], launch.grid[2],
                                             launch.block[0], launch.block[1], launch.block[2], launch.shared,
                                             nullptr, nullptr, nullptr, launch.context});
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* result, CUgraph graph, unsigned long long flags) {
  ENTER;
  *result =
      new CUgraphExec_st{{}, {}, graph->objects, bool(flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)};
  instantiate(*result, nullptr, graph);
  for (const auto& [parent, order] : (*result)->orders)
    REQUIRE(!parent || !order.empty(), NOT_SUPPORTED); // Drivers before CUDA 12.8 hang on an empty body.
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* result, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS* options) {
  options->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return cuGraphInstantiateWithFlags(result, graph, options->flags);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* given) {
  ENTER;
  REQUIRE(graph->nodes.count(node), INVALID_VALUE);
  Launch& launch = graph->nodes[node].launch;
  launch.function = given->func ? given->func : static_cast<CUfunction>(given->kern);
  std::memcpy(launch.grid, &given->gridDimX, sizeof launch.grid);
  std::memcpy(launch.block, &given->blockDimX, sizeof launch.block);
  launch.shared = given->sharedMemBytes;
  launch.arguments = copy_arguments(launch.function, given->kernelParams);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  ENTER_STREAM(stream);
  REQUIRE(!stream->capture, STREAM_CAPTURE_UNSUPPORTED);
  const auto queued = std::make_shared<CUgraphExec_st>(*graph); // Later updates do not reach it.
  for (CUgraphNode node : graph->orders[nullptr])
    enqueue(stream, [=] { return run_node(*queued, node, stream); });
  return enqueue(stream, [objects = graph->objects] { return true; });
}

CUresult cuGraphExecDestroy(CUgraphExec graph) {
  ENTER;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER;
  for (CUgraphNode node : graph->nodes)
    delete node;
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject* result, void* data, CUhostFn destroy, unsigned references,
                            unsigned) {
  ENTER;
  const std::shared_ptr<void> object(data, [=](void* data) { std::thread(destroy, data).detach(); });
  return put(result, new CUuserObject_st{object, references, object});
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  ENTER;
  if (!(object->references -= count))
    object->owned = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  ENTER;
  graph->objects.push_back(object->object.lock());
  lock.unlock();
  return flags & CU_GRAPH_USER_OBJECT_MOVE ? cuUserObjectRelease(object, count) : CUDA_SUCCESS;
}

CUresult cuGraphReleaseUserObject(CUgraph graph, CUuserObject object, unsigned) {
  ENTER;
  const auto found = std::find(graph->objects.begin(), graph->objects.end(), object->object.lock());
  REQUIRE(found != graph->objects.end(), INVALID_VALUE);
  graph->objects.erase(found);
  return CUDA_SUCCESS;
}
