"""The launch path. The files below are one module, and they share these imports.

They are layers: each uses only the files before it, which a test holds them to. To follow one array to the driver,
read kernel/launcher, kernel/prepare, call/arguments, read/producers, pack/array and target/gpu.
"""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check
from cpython.object cimport Py_TYPE, PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_get_thread_ident, PyThread_release_lock, PyThread_type_lock)
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cython.operator cimport dereference
from libc.math cimport copysign, fabs, frexp, isfinite, isinf, isnan, ldexp, nearbyint, signbit
from libc.stdint cimport (
    INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, UINT32_MAX, UINT64_MAX, int8_t, int16_t, int32_t, int64_t,
    intptr_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t)
from libc.stdlib cimport calloc, free, getenv
from libc.string cimport memcmp, memcpy, memset
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport sort
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector
from posix.dlfcn cimport RTLD_NOW, dlopen, dlsym

import _thread
import atexit
import bisect
import copy
import ctypes
import enum
import gc
import logging
import numbers
import operator
import os
import queue
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Mapping

import numpy
from cuda import core
from cuda.core import Buffer, LaunchConfig
from cuda.core.graph import GraphBuilder
from cuda.core.utils import StridedMemoryView
from numpy.lib.format import descr_to_dtype

from cuda_mdspan._launch.driver import green, staging as _staging
from cuda_mdspan._messages import arguments as _argument_errors, extents as _extent_errors, geometry as _geometry_errors
from cuda_mdspan._messages.values import brief, describe, type_name
from cuda_mdspan._model import (
    addresses as _addresses, elements as _elements, expressions as _expressions, facts as _facts, limits as _limits,
    records as _records, traits as _traits, trees)
from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.errors import ArgumentError, CompileError, Error, LaunchError
from cuda_mdspan._model.facts import Fact, name_axes
from cuda_mdspan._model.refusals import Refusal, Traced
from cuda_mdspan._model.settings import switch
from cuda_mdspan._producers import autograd as _autograd, libraries, torch_layout
from cuda_mdspan._producers.core_values import core_bytes

# setup.py writes this. It has the enums of `_model`: Kind.INT is KIND_INT here.
include "generated.pxi"
include "cpython.pxi"
include "private/torch_dynamo.pxi"

include "driver/api.pxi"
include "driver/library.pxi"
include "driver/contexts.pxi"
include "private/core_stream.pxi"
include "driver/streams.pxi"
include "driver/holds.pxi"
include "driver/graphs.pxi"
include "driver/regions.pxi"
include "driver/transfer.pxi"

include "read/array.pxi"
include "read/overlap.pxi"
include "read/dlpack.pxi"
include "read/interfaces.pxi"
include "read/categories.pxi"
include "read/placeholders.pxi"
include "read/classify.pxi"
include "private/cupy.pxi"
include "private/core_view.pxi"
include "private/torch.pxi"
include "private/torch_export.pxi"
include "read/producers.pxi"

include "pack/symbols.pxi"
include "pack/plan.pxi"
include "pack/numbers.pxi"
include "pack/records.pxi"
include "pack/array.pxi"
include "pack/value.pxi"

include "geometry/geometry.pxi"
include "private/config.pxi"
include "geometry/configuration.pxi"
include "geometry/sizing.pxi"

include "call/call.pxi"
include "call/devices.pxi"
include "call/bind.pxi"
include "call/textures.pxi"
include "call/arguments.pxi"
include "call/extents.pxi"
include "call/expressions.pxi"
include "call/sharing.pxi"
include "call/results.pxi"
include "call/grid.pxi"
include "call/tensors.pxi"
include "call/traits.pxi"
include "call/classes.pxi"
include "call/rebind.pxi"

include "target/function.pxi"
include "target/ordering.pxi"
include "target/lifetimes.pxi"
include "target/textures.pxi"
include "target/staging.pxi"
include "target/gpu.pxi"

include "kernel/code.pxi"
include "kernel/keywords.pxi"
include "kernel/variants.pxi"
include "kernel/prepare.pxi"
include "kernel/launcher.pxi"
include "kernel/launch.pxi"
include "kernel/trace.pxi"

include "graph/values.pxi"
include "graph/recorded.pxi"
include "graph/listing.pxi"
include "graph/replay.pxi"
include "graph/gpu_replay.pxi"
include "graph/reach.pxi"
include "graph/order.pxi"
include "graph/recording.pxi"
include "graph/graph.pxi"

include "xla/launch.pxi"
include "tuning/tuner.pxi"
include "tuning/trial.pxi"
