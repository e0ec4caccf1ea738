"""DLPack capsules of both kinds and the exchange API, read as their specification says."""

import contextlib
import ctypes

import dlpack_producers as dl
import pytest
from arrivals import INPUT, KERNELS, OUTPUT, arrives, refusal
from dlpack_producers import Producer
from hypothesis import given, settings
from hypothesis import strategies as st

import cuda_mdspan as cm

Exchanging = dl.with_table(dl.table())
ROUTES = {
    "legacy": lambda *args, **fields: Producer(*args, versioned=False, **fields),
    "versioned": Producer,
    "exchange": Exchanging,
}
every_route = pytest.mark.parametrize("make", ROUTES.values(), ids=ROUTES)
routes_with_flags = pytest.mark.parametrize("make", [Producer, Exchanging])


@every_route
def test_strides_count_elements_and_the_byte_offset_is_added(make):
    assert arrives(make((2, 3), (-1, 7), byte_offset=8)) == (4104, (2, 3), (-1, 7))


def test_a_negative_stride_that_was_divided_as_unsigned_is_restored():
    assert arrives(Producer((2, 3), (3, 2**62 - 1))) == (4096, (2, 3), (3, -1))


@every_route
def test_null_strides_mean_c_order(make):
    assert arrives(make((2, 3), None)) == (4096, (2, 3), (3, 1))


@every_route
@pytest.mark.parametrize("device_type", [dl.CPU, dl.CUDA, dl.PINNED, dl.MANAGED])
def test_host_and_cuda_memory_are_read(make, device_type):
    assert arrives(make(device_type=device_type))[0] == 4096


@every_route
@pytest.mark.parametrize(
    ("element", "code", "bits", "lanes"),
    [
        ("bool", 6, 8, 1),
        ("__nv_bfloat16", 4, 16, 1),
        ("__nv_fp8_e4m3", 10, 8, 1),
        ("__nv_fp8_e5m2", 12, 8, 1),
        ("float2", 5, 64, 1),
        ("float3", 2, 32, 3),
    ],
)
def test_type_codes_and_lanes_name_the_element(make, element, code, bits, lanes):
    producer = make(code=code, bits=bits, lanes=lanes)
    assert arrives(producer, f"view<const {element}, 2>") == (4096, (2, 3), (3, 1))
    assert "needs float32 elements" in refusal(INPUT, producer)


@pytest.mark.parametrize("code", [7, 8, 9, 11, 12, 13, 14])
def test_no_other_fp8_format_passes_for_e4m3(code):
    assert "needs float8_e4m3fn" in refusal("view<const __nv_fp8_e4m3, 2>", Producer(code=code, bits=8))


@every_route
def test_the_deleter_runs_once_after_the_call(make):
    producer = make()
    arrives(producer)
    assert producer.deleted == 1


@every_route
@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"shape": (6,)}, "has rank 1"),
        ({"shape": (2, -3)}, "extent of axis 1 is -3"),
        ({"shape": None, "ndim": 2}, "its shape is null"),
        ({"ndim": -1}, "ndim is -1"),
        ({"ndim": 1000}, "1000 axes"),
        ({"bits": 4}, "not whole bytes"),
        ({"lanes": 0}, "not whole bytes"),
        ({"data": None, "byte_offset": 16}, "null address"),
        ({"strides": (2**62, 1)}, "stride of axis 0"),
        ({"shape": (2**62, 2**62)}, "more than 2**63 bytes"),
    ],
)
def test_a_refused_tensor_names_its_fault_and_is_deleted_once(make, fields, fault):
    producer = make(**fields)
    assert fault in refusal(INPUT, producer)
    assert producer.deleted == 1


@every_route
def test_a_device_that_is_neither_cuda_nor_host_is_refused(make):
    assert "device type 10" in refusal(INPUT, make(device_type=10))


@every_route
def test_a_tensor_needs_no_deleter(make):
    producer = make()
    producer.managed.deleter = dl.Deleter()
    assert arrives(producer)[0] == 4096


@pytest.mark.parametrize(
    ("route", "name"), [("legacy", b"used_dltensor"), ("versioned", b"used_dltensor_versioned")]
)
def test_a_capsule_is_marked_as_used_and_never_read_twice(route, name):
    producer = ROUTES[route]()
    arrives(producer)
    assert dl.capsule_name(producer.capsules[0]) == name
    producer.__dlpack__ = lambda **_: producer.capsules[0]
    assert "not an unused capsule" in refusal(INPUT, producer)
    assert producer.deleted == 1


@routes_with_flags
@pytest.mark.parametrize("flags", [dl.READ_ONLY, dl.IS_COPIED])
def test_a_read_only_or_copied_tensor_is_only_an_input(make, flags):
    assert arrives(make(flags=flags))[0] == 4096
    assert "is read-only" in refusal(OUTPUT, make(flags=flags))


@routes_with_flags
def test_a_tensor_of_a_later_major_version_is_deleted_unread(make):
    producer = make(major=2)
    assert "version 2 of DLPack" in refusal(INPUT, producer)
    assert producer.deleted == 1


def test_a_host_producer_is_asked_for_no_copy_and_given_no_stream():
    producer = Producer()
    arrives(producer)
    assert producer.requests == [{"stream": None, "max_version": (1, 1), "copy": False}]


@pytest.mark.parametrize("device_type", [dl.CPU, dl.CUDA])
def test_a_producer_that_knows_only_the_stream_keyword_is_read(device_type):
    class Old(Producer):
        def __dlpack__(self, stream=None):
            return super().__dlpack__()

    assert arrives(Old(versioned=False, device_type=device_type))[0] == 4096


def test_a_failed_export_is_reported_with_its_cause():
    class Failing(Producer):
        def __dlpack__(self, **_):
            raise BufferError("not today")

    with pytest.raises(cm.ArgumentError, match=r"could not be exported \(BufferError: not today\)") as caught:
        arrives(Failing())
    assert isinstance(caught.value.__cause__, BufferError)


@pytest.mark.parametrize("answer", [None, (1,), ("cpu", 0), (2, -1), (2, 2**40), (2, 0)])
def test_a_wrong_answer_about_the_device_is_refused(answer):
    producer = Producer()
    producer.__dlpack_device__ = lambda: answer
    assert "__dlpack_device__" in refusal(INPUT, producer)


def test_dlpack_names_the_element_where_the_cuda_interface_cannot():
    producer = Producer(code=4, bits=16, device_type=dl.CUDA)
    producer.__cuda_array_interface__ = {
        "version": 3,
        "shape": (2, 3),
        "typestr": "<V2",
        "data": (4096, True),
    }
    assert arrives(producer, "view<const __nv_bfloat16, 2>")[0] == 4096


def test_an_array_is_read_only_if_its_cuda_interface_alone_says_so():
    producer = Producer(device_type=dl.CUDA)
    producer.__cuda_array_interface__ = {
        "version": 2,
        "shape": (2, 3),
        "typestr": "<f4",
        "data": (4096, True),
    }
    assert "is read-only" in refusal(OUTPUT, producer)


@pytest.mark.parametrize("table", [dl.table(), dl.table(2, previous=dl.table())], ids=["own", "previous"])
def test_a_version_1_table_is_used_in_place_of_dunder_dlpack(table):
    producer = dl.with_table(table)()
    assert arrives(producer)[0] == 4096
    assert producer.requests == []


def circular_table():
    table = dl.table(2)
    table.previous = ctypes.addressof(table)
    return table


@pytest.mark.parametrize(
    "table",
    [dl.table(2), dl.table(0), dl.table(export=dl.Export()), circular_table()],
    ids=["later", "earlier", "incomplete", "circular"],
)
def test_a_table_that_cannot_be_used_gives_way_to_dunder_dlpack(table):
    producer = dl.with_table(table)()
    assert arrives(producer)[0] == 4096
    assert len(producer.requests) == 1


@pytest.mark.parametrize(("status", "fault"), [(-1, "gave no reason"), (1, "gave no reason"), (0, "is null")])
def test_a_table_that_exports_nothing_is_refused(status, fault):
    table = dl.table(export=dl.Export(lambda producer, out: status))
    assert fault in refusal(INPUT, dl.with_table(table)())


int64 = st.integers(-2, 4) | st.sampled_from([2**31, 2**61, 2**62, 2**63 - 1, -(2**63)])
FIELDS = {
    "data": st.sampled_from([0, 1, 2**64 - 4]),
    "device_type": st.integers(-1, 16),
    "device_id": st.sampled_from([-1, 0]),
    "ndim": st.sampled_from([-(2**31), 0, 1, 33, 2**31 - 1]),
    "code": st.integers(0, 255),
    "bits": st.integers(0, 255),
    "lanes": st.integers(0, 2**16 - 1),
    "byte_offset": st.integers(0, 2**64 - 1),
    "major": st.integers(0, 2),
    "flags": st.integers(0, 2**64 - 1),
    "shape": st.tuples(int64, int64),
    "strides": st.tuples(int64, int64),
}


@settings(max_examples=500)
@given(st.sampled_from(list(ROUTES)), st.sampled_from([INPUT, OUTPUT, "const void*"]), st.data())
def test_any_tensor_is_packed_or_refused_and_every_export_is_deleted_once(route, declared, data):
    names = data.draw(st.lists(st.sampled_from(list(FIELDS)), max_size=3))
    producer = ROUTES[route](**{name: data.draw(FIELDS[name]) for name in names})
    with contextlib.suppress(cm.ArgumentError):
        KERNELS.pack(declared, producer)
    assert producer.deleted == (1 if route == "exchange" else len(producer.capsules))
