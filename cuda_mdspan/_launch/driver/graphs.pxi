"""A CUDA graph that is built by capture, so that a node gets its attributes just as a launch does."""

# What a stream gives its kernels. A CUDA graph takes these from the stream that it was captured on.
cdef struct Placement:
    Handle context
    Handle green
    int priority


cdef class CudaGraph:
    """It holds what is queued on `stream` inside a `with` block. The placement's context must be current."""

    cdef Placement placement
    cdef Stream stream
    cdef int mode
    cdef Handle graph, executable

    def __enter__(self):
        self.mode = relax_capture()
        try:
            if self.placement.green:
                self.stream = green.create_stream(self.placement.green, self.placement.priority, check_status)
            else:
                check(cu.cuStreamCreateWithPriority(&self.stream, CU_STREAM_NON_BLOCKING, self.placement.priority),
                      "Creating a stream")
            check(cu.cuStreamBeginCapture(self.stream, CU_STREAM_CAPTURE_MODE_RELAXED), "Starting a graph")
        except BaseException:
            self.leave()
            raise

    def __exit__(self, kind, error, traceback):
        cdef int status = self.end_capture()
        if status == CUDA_SUCCESS and error is None:
            with nogil:
                status = cu.cuGraphInstantiateWithFlags(
                    &self.executable, self.graph, CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY)
        self.leave()
        if error is None:
            check(status, "Instantiating a graph")

    cdef int end_capture(self) noexcept:
        """The first capture gives the graph. Any later one is of a body, which that graph owns."""
        cdef Handle body
        return cu.cuStreamEndCapture(self.stream, &body if self.graph else &self.graph)

    cdef int capture_into(self, Handle body) except -1:
        """Go on in the graph that `add_block` returned."""
        return check(self.end_capture() or cu.cuStreamBeginCaptureToGraph(
            self.stream, body, NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_RELAXED), "Starting the body of a block")

    cdef list newest_nodes(self, Handle* graph=NULL):
        """List the nodes that the next one will wait for. Also give the graph that it will be in."""
        cdef Handle* nodes = NULL
        cdef void* edges
        cdef size_t count = 0
        cdef int state
        check(cu.cuStreamGetCaptureInfo(self.stream, &state, NULL, graph, &nodes, &edges, &count), "Reading a graph")
        return [nodes[at] for at in range(count)]

    cdef int continue_from(self, vector[Handle] nodes) except -1:
        return check(cu.cuStreamUpdateCaptureDependencies(
            self.stream, nodes.data(), NULL, nodes.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES), "Ordering a graph")

    cdef Handle kernels_context(self) except 0:
        return green.as_context(self.placement.green, check_status) if self.placement.green else self.placement.context

    cdef object new_condition(self):
        """Make the handle through which a kernel tells a block whether to run."""
        cdef Handle graph = 0
        cdef uint64_t condition = 0
        self.newest_nodes(&graph)
        check(cu.cuGraphConditionalHandleCreate(&condition, graph, self.kernels_context(), 0, 0),
              "Adding a while_ or an if_ to a graph")
        return condition

    cdef Handle add_block(self, uint64_t condition, bint repeats) except 0:
        """Add a conditional node, and return the graph of its body, which is empty."""
        cdef Handle graph = 0, node = 0
        cdef vector[Handle] nodes = self.newest_nodes(&graph)
        cdef CUgraphNodeParams parameters
        memset(&parameters, 0, sizeof(parameters))
        parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL
        cdef CUDA_CONDITIONAL_NODE_PARAMS* block = <CUDA_CONDITIONAL_NODE_PARAMS*>parameters.reserved1
        block.handle, block.size, block.ctx = condition, 1, self.kernels_context()
        block.type = CU_GRAPH_COND_TYPE_WHILE if repeats else CU_GRAPH_COND_TYPE_IF
        check(cu.cuGraphAddNode(&node, graph, nodes.data(), NULL, nodes.size(), &parameters),
              "Adding a while_ or an if_ to a graph")
        self.continue_from([node])
        return block.phGraph_out[0]

    cdef void leave(self) noexcept:
        if self.stream != NO_STREAM:
            cu.cuStreamDestroy(self.stream)
        restore_capture(self.mode)

    def __dealloc__(self):
        cdef int mode
        if self.graph:
            with nogil:  # The driver lets queued replays finish first. For conditional nodes it waits here.
                mode = relax_capture()
                if self.executable:
                    cu.cuGraphExecDestroy(self.executable)
                cu.cuGraphDestroy(self.graph)
                restore_capture(mode)
