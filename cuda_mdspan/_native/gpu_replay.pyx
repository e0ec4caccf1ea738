"""Replays recorded launches as a CUDA graph."""

from libcpp.vector cimport vector

from cuda_mdspan._native.call cimport Call
from cuda_mdspan._native.driver cimport (
    NO_STREAM, NON_BLOCKING, RELAXED_CAPTURE, SUCCESS, Handle, KernelNode, Stream, check, cu, enter_device,
    leave_device, relax_capture, restore_capture)
from cuda_mdspan._native.function cimport Replay
from cuda_mdspan._native.geometry cimport is_empty
from cuda_mdspan._native.gpu cimport GpuFunction, launch_kernel
from cuda_mdspan._native.holds cimport Hold, any_holds, hold_until, release_finished
from cuda_mdspan._native.ordering cimport (
    choose_device, make_producers_wait, own_capture, plan_order, wait_for_producers)
from cuda_mdspan._native.streams cimport NOT_CAPTURING, record_event

from cuda_mdspan._model.errors import LaunchError

cdef enum:
    USE_NODE_PRIORITY = 8


cdef class GpuReplay(Replay):
    cdef Handle graph, executable
    cdef vector[Handle] nodes  # 0 for a launch of no blocks
    cdef vector[KernelNode] node_parameters
    cdef vector[int] stale
    cdef vector[char] is_stale
    # The end of the last replay. `retire` hands the event to a hold, so one that is not needed is reused.
    cdef Handle event
    cdef Stream last_stream
    cdef Hold last_replay

    def __init__(self, list functions, list calls, int device):
        cdef Stream stream = NO_STREAM
        cdef bint entered = enter_device(device)
        cdef int mode = relax_capture()
        self.functions, self.calls, self.device = functions, calls, device
        self.nodes.resize(len(calls))
        self.node_parameters.resize(len(calls))
        self.is_stale.resize(len(calls))
        try:
            for function, call in zip(functions, calls):
                (<GpuFunction>function).fit(call, device)
            check(cu.cuStreamCreate(&stream, NON_BLOCKING), "Creating a stream")
            self.capture(stream)
        finally:
            if stream != NO_STREAM:
                cu.cuStreamDestroy(stream)
            restore_capture(mode)
            leave_device(entered)

    def __dealloc__(self):
        cdef int mode
        if self.event:
            cu.cuEventDestroy(self.event)
        if self.graph:
            mode = relax_capture()
            if self.executable:
                cu.cuGraphExecDestroy(self.executable)  # The driver lets queued replays finish first.
            cu.cuGraphDestroy(self.graph)
            restore_capture(mode)

    cdef int capture(self, Stream stream) except -1:
        """Builds the graph by capture, so that a node gets its attributes just as a launch does."""
        cdef Call call
        cdef Handle* newest
        cdef void* edges
        cdef size_t index, count
        cdef int state, status
        check(cu.cuStreamBeginCapture(stream, RELAXED_CAPTURE), "Starting a graph")
        try:
            for index in range(self.nodes.size()):
                call = self.calls[index]
                if not is_empty(&call.geometry):
                    check(launch_kernel((<GpuFunction>self.functions[index]).loaded[self.device].kernel,
                                        &call.geometry, stream, call.pointers.data())
                          or cu.cuStreamGetCaptureInfo(stream, &state, NULL, NULL, &newest, &edges, &count),
                          f"{call.name}(): recording the launch")
                    self.nodes[index] = newest[0]
        finally:
            status = cu.cuStreamEndCapture(stream, &self.graph)
        check(status, "Ending a graph")
        for index in range(self.nodes.size()):
            if self.nodes[index]:
                check(cu.cuGraphKernelNodeGetParams(self.nodes[index], &self.node_parameters[index]),
                      "Reading a graph")
                self.node_parameters[index].parameters = (<Call>self.calls[index]).pointers.data()
                self.node_parameters[index].extra = NULL
        with nogil:
            status = cu.cuGraphInstantiateWithFlags(&self.executable, self.graph, USE_NODE_PRIORITY)
        return check(status, "Instantiating a graph")

    cdef int changed(self, int index) except -1:
        if self.nodes[index] and not self.is_stale[index]:
            self.is_stale[index] = True
            self.stale.push_back(index)
        return 0

    cdef int retire(self, object objects) except -1:
        # Replays of one graph run one after the other, so the last one speaks for them all.
        if self.event:
            self.last_replay = hold_until(self.event, self.last_stream, [objects])
            self.event = 0
            release_finished()
        elif self.last_replay is not None and self.last_replay.objects is not None:
            self.last_replay.objects.append(objects)
        return 0

    cdef int update_and_launch(self, Call call) noexcept nogil:
        cdef int status, index
        # An update reaches later replays only, never one that is already queued.
        while not self.stale.empty():
            index = self.stale.back()
            status = cu.cuGraphExecKernelNodeSetParams(
                self.executable, self.nodes[index], &self.node_parameters[index])
            if status != SUCCESS:
                return status
            self.is_stale[index] = False
            self.stale.pop_back()
        return (wait_for_producers(call) or cu.cuGraphLaunch(self.executable, call.stream)
                or record_event(&self.event, call.stream) or make_producers_wait(call))

    cdef int launch(self, Call call) except -1:
        cdef bint entered = enter_device(choose_device(call, self.device))
        cdef int status
        try:
            plan_order(call, self.device)
            if own_capture(call) != NOT_CAPTURING:
                raise LaunchError("A Graph cannot be replayed during a capture of its stream.")
            self.last_stream = call.stream
            with nogil:
                status = self.update_and_launch(call)
            check(status, "Replaying a graph")
            if any_holds():
                release_finished()
        finally:
            leave_device(entered)
        return 0
