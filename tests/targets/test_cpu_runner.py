"""How the CPU target runs a launch: its limits, the order of threads, and life beside the rest of Python."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.core import LaunchConfig
from support import module

import cuda_mdspan as cm

SOURCE = """
__global__ void nothing() {}
__global__ void count(unsigned long long* total) { atomicAdd(total, 1); }
__global__ void order(int* next, int* out) {
  out[atomicAdd(next, 1)] = threadIdx.x;
  __syncthreads();
  out[atomicAdd(next, 1)] = threadIdx.x;
}
__global__ void missing_barrier(int* out) {
  __shared__ int first;
  if (threadIdx.x == 0) first = blockIdx.x + 1;
  out[blockIdx.x * blockDim.x + threadIdx.x] = first;
}
__global__ void sum(int* total, int value) {
  __shared__ int partial;
  if (threadIdx.x == 0) partial = 0;
  __syncthreads();
  atomicAdd(&partial, value);
  __syncthreads();
  if (threadIdx.x == 0) atomicAdd(total, partial);
}
__global__ void meet(volatile int* flags, int own) {
  flags[own] = 1;
  for (const long long start = clock64(); !flags[1 - own];) {
    if (clock64() - start > 20000000000) __trap();
  }
}
__global__ void store(int* place) { *place = 1; }

template <int Bytes>
__device__ char exchange() {
  __shared__ char bytes[Bytes];
  bytes[threadIdx.x] = bytes[Bytes - 1 - threadIdx.x] = 1;
  __syncthreads();
  return bytes[Bytes - 1 - threadIdx.x];
}
__global__ void most_static(char* out) { *out = exchange<40960>() + exchange<8192>(); }
__global__ void too_much_static(char* out) { *out = exchange<40960>() + exchange<8193>(); }

struct Large { char bytes[32768]; };
__global__ void too_many_bytes(Large) {}

inline __device__ int launches = 0;
__global__ void tick() { atomicAdd(&launches, 1); }
"""


def kernel(name):
    return module(SOURCE, "cpu").get_kernel(name)


def run_python(script, *before):
    """Runs a script in a process of its own, in which `kernel` is as here."""
    start = (
        f"import cuda_mdspan as cm, numpy as np\nkernel = cm.Module({SOURCE!r}, target='cpu').get_kernel\n"
    )
    command = [*before, sys.executable, "-c", start + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("grid", "block", "message"),
    [
        (1, (32, 33), "1056 threads exceeds the limit of 1024"),
        (1, (1, 1, 65), "65 threads along z"),
        ((1, 65536), 1, "65536 blocks along y"),
    ],
)
def test_blocks_and_grids_have_the_limits_of_a_gpu(grid, block, message):
    with pytest.raises(cm.LaunchError, match=message):
        kernel("nothing")[grid, block]()


def test_static_and_dynamic_shared_memory_share_one_limit():
    room, out = (227 - 48) * 1024, np.zeros(1, "i1")
    kernel("most_static")[1, 1, None, room](out)
    with pytest.raises(
        cm.LaunchError, match="49152 bytes of static shared memory exceed the limit of 232448"
    ):
        kernel("most_static")[1, 1, None, room + 1](out)


def test_the_limit_of_shared_memory_follows_the_architecture():
    nothing = cm.Module(SOURCE, {"arch": "sm_75"}, target="cpu").get_kernel("nothing")
    with pytest.raises(cm.LaunchError, match="limit of 65536"):
        nothing[1, 1, None, 65537]()


@pytest.mark.parametrize(
    ("name", "message"),
    [("too_much_static", "49153 bytes of static shared"), ("too_many_bytes", "32768 bytes of parameters")],
)
def test_a_kernel_too_large_for_a_gpu_is_refused(name, message):
    with pytest.raises(cm.CompileError, match=message):
        kernel(name)


@pytest.mark.parametrize(
    ("field", "value", "what"),
    [("cluster", (2, 1, 1), "clusters"), ("is_cooperative", True, "a cooperative")],
)
def test_launches_whose_blocks_run_together_are_refused(field, value, what):
    config = LaunchConfig(grid=2, block=1)
    setattr(config, field, value)
    with pytest.raises(cm.LaunchError, match=f"cannot run {what}"):
        cm.launch(None, config, kernel("nothing"))


def test_device_arrays_and_streams_are_refused():
    interface = {"shape": (1,), "typestr": "<i4", "data": (1 << 40, False), "version": 3}
    with pytest.raises(cm.ArgumentError, match="is a device array"):
        kernel("store")[1, 1](types.SimpleNamespace(__cuda_array_interface__=interface))
    with pytest.raises(cm.ArgumentError, match="has no streams"):
        kernel("nothing")[1, 1, types.SimpleNamespace(__cuda_stream__=lambda: (0, 12345))]()


@pytest.mark.parametrize(("setting", "expected"), [("", [0, 1, 2]), ("reverse", [2, 1, 0])])
def test_threads_run_in_the_chosen_order_before_and_after_a_barrier(setting, expected, monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", setting)
    out = np.zeros(6, "i4")
    kernel("order")[1, 3](np.zeros(1, "i4"), out)
    assert out.tolist() == expected * 2


def test_the_reverse_order_exposes_a_missing_barrier(monkeypatch):
    out = np.zeros((2, 4), "i4")
    kernel("missing_barrier")[2, 4](out)
    assert out[1].tolist() == [2, 2, 2, 2]
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", "reverse")
    kernel("missing_barrier")[2, 4](out)
    assert out[1].tolist() == [2, 1, 1, 1]


@pytest.mark.parametrize("command", ["clang++", "g++ -DCUDA_MDSPAN_PORTABLE_FIBERS"])
def test_clang_and_the_portable_path_run_full_blocks_through_barriers(command, monkeypatch):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command}")
    monkeypatch.setenv("CXX", command)
    total = np.zeros(1, "i4")
    cm.Module(SOURCE, target="cpu", check_bounds=False).get_kernel("sum")[3, 1024](total, 2)
    assert total[0] == 3 * 1024 * 2


def test_an_unknown_order_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_MDSPAN_THREAD_ORDER", "random")
    with pytest.raises(cm.ArgumentError, match="must be 'forward' or 'reverse', not 'random'"):
        kernel("nothing")[1, 1]()


def test_two_kernels_run_at_once_so_neither_holds_the_gil():
    flags = np.zeros(2, "i4")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda own: kernel("meet")[1, 1](flags, own), (0, 1)))
    assert flags.tolist() == [1, 1]


def test_launches_from_several_threads_keep_their_own_shared_memory_and_failures():
    total, barrier = np.zeros(1, "i4"), threading.Barrier(4)

    def work(value):
        barrier.wait()
        for _ in range(5):
            kernel("sum")[500, 64](total, value)
            with pytest.raises(cm.LaunchError, match="null pointer"):
                kernel("store")[1, 1](None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, (1, 2, 3, 4)))
    assert total[0] == 5 * 500 * 64 * 10


def test_ctrl_c_stops_a_launch_between_blocks():
    total, count = np.zeros(1, "u8"), kernel("count")

    def interrupt():
        while not total[0]:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            count[(2**31 - 1, 65535), 1000](total)
    finally:
        signal.signal(signal.SIGINT, previous)
    stopped_at = int(total[0])
    assert stopped_at % 1000 == 0
    count[1, 7](total)
    assert total[0] == stopped_at + 7


def test_memory_does_not_grow_with_the_grid():
    done = run_python(
        "for blocks in (10, 20000):\n"
        "    kernel('sum')[blocks, 256](np.zeros(1, 'i4'), 1)\n"
        "    print(open('/proc/self/statm').read().split()[1])"
    )
    few, many = map(int, done.stdout.split())
    assert (many - few) * os.sysconf("SC_PAGESIZE") < 1 << 20


def test_a_crash_outside_a_kernel_still_reaches_the_handler_of_the_process():
    done = run_python(
        "import ctypes, faulthandler, resource, threading\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "faulthandler.enable()\n"
        "flags = np.zeros(2, 'i4')\n"
        "threading.Thread(target=kernel('meet')[1, 1], args=(flags, 0)).start()\n"
        "while not flags[0]: pass\n"
        "ctypes.string_at(8)"
    )
    assert done.returncode == -signal.SIGSEGV
    assert "Fatal Python error: Segmentation fault" in done.stderr


def test_modules_of_the_same_code_have_their_own_variables():
    one = cm.Module(SOURCE, target="cpu")
    other = pickle.loads(pickle.dumps(one))
    one.get_kernel("tick")[3, 1]()
    other.get_kernel("tick")[1, 1]()
    assert (one.get_global("launches"), other.get_global("launches")) == (3, 1)


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_gdb_stops_on_a_line_of_the_kernel_and_shows_its_variables():
    source = "__global__ void k(int n) {\n  int twice = 2 * n + threadIdx.x;\n  __syncthreads();\n}"
    commands = ["set breakpoint pending on", "break kernel.cu:3 if twice == 43", "run", "print threadIdx"]
    gdb = [
        "gdb",
        "-nx",
        "-batch",
        "-iex",
        "set debuginfod enabled off",
        *(f"-ex={each}" for each in commands),
    ]
    done = run_python(
        f"cm.Module({source!r}, {{'debug': True}}, target='cpu').get_kernel('k')[1, 8](20)", *gdb, "--args"
    )
    if "ptrace" in done.stderr:
        pytest.skip("gdb may not trace here")
    assert "k (n=20)" in done.stdout
    assert "3\t  __syncthreads();" in done.stdout
    assert "{x = 3, y = 0, z = 0}" in done.stdout
