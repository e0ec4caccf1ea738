"""DLPack producers built with ctypes from the specification, so that a test can set any field."""

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_int,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
READ_ONLY, IS_COPIED = 1, 2
Deleter = CFUNCTYPE(None, c_void_p)
Export = CFUNCTYPE(c_int, ctypes.py_object, c_void_p)
StreamQuery = CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


class Table(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("previous", c_void_p),
        ("allocator", c_void_p),
        ("export_managed", Export),
        ("import_managed", c_void_p),
        ("export_borrowed", Export),
        ("current_stream", StreamQuery),
    )


def int64s(values):
    return None if values is None else (c_int64 * len(values))(*values)


class Producer:
    """Exports float32 at address 4096 unless `fields` say otherwise, and counts its deleter's calls."""

    def __init__(self, shape=(2, 3), strides=None, *, versioned=True, major=1, flags=0, **fields):
        self.deleted, self.capsules, self.requests = 0, [], []
        defaults = {
            "data": 4096,
            "device_type": CPU,
            "ndim": len(shape or ()),
            "code": 2,
            "bits": 32,
            "lanes": 1,
        }
        self.tensor = Tensor(shape=int64s(shape), strides=int64s(strides), **defaults | fields)
        self.deleter = Deleter(self.delete)
        if versioned:
            self.managed = Versioned(major, 0, None, self.deleter, flags, self.tensor)
        else:
            self.managed = Legacy(self.tensor, None, self.deleter)

    def delete(self, _):
        self.deleted += 1

    def __dlpack_device__(self):
        return self.tensor.device_type, self.tensor.device_id

    def __dlpack__(self, **keywords):
        name = b"dltensor" if isinstance(self.managed, Legacy) else b"dltensor_versioned"
        self.requests.append(keywords)
        self.capsules.append(new_capsule(ctypes.addressof(self.managed), name, None))
        return self.capsules[-1]


@Export
def export_managed(producer, out):
    c_void_p.from_address(out).value = ctypes.addressof(producer.managed)
    return 0


@StreamQuery
def default_stream(device_type, device_id, out):
    out[0] = None
    return 0


def table(major=1, previous=None, export=export_managed):
    address = previous and ctypes.addressof(previous)
    made = Table(major, 0, address, export_managed=export, current_stream=default_stream)
    made.keeps = previous
    return made


def with_table(exchange_table):
    """A subclass of Producer that offers this exchange API table."""
    capsule = new_capsule(ctypes.addressof(exchange_table), b"dlpack_exchange_api", None)
    return type("Exchanging", (Producer,), {"__dlpack_c_exchange_api__": capsule, "table": exchange_table})
