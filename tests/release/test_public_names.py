"""The released names and parameters. A later release may add optional ones, and may change none."""

import inspect
import operator

import pytest

import cuda_mdspan as cm

MODULE = "options=None, *, name_expressions=(), target=None, check_bounds=None"
SIZED = "self, n, *, block=None, stream=None, shmem_size=0"
CALLS = {
    "Module": f"source, {MODULE}",
    "Module.from_file": f"path, {MODULE}",
    "Module.get_kernel": "self, name",
    "Module.set_global": "self, name, value",
    "Module.get_global": "self, name",
    "Kernel.from_core": "kernel, parameters, preamble=''",
    "Kernel.forall": SIZED,
    "Kernel.grid_stride": SIZED,
    "Kernel.pack": "self, *args",
    "Kernel.specialize": "self, *args",
    "Graph.input": "self, value",
    "Graph.launch": "self, stream=None, *, order_streams=True",
    "Graph.close": "self",
    "launch": "stream, config, kernel, *args, order_streams=True",
    "get_include": "",
    "gpu_available": "",
}
ATTRIBUTES = ["__version__", "Module.target", "Graph.__enter__", "Kernel.__getitem__"]
ATTRIBUTES += [f"Kernel.{name}" for name in ("name", "signature", "attributes", "occupancy", "handle")]
BASES = {
    "Error": (Exception,),
    "ArgumentError": (cm.Error, TypeError),
    "CompileError": (cm.Error,),
    "LaunchError": (cm.Error,),
    "BoundsError": (cm.LaunchError,),
    "CompileWarning": (UserWarning,),
}


@pytest.mark.parametrize(("name", "released"), CALLS.items())
def test_a_call_keeps_its_parameters(name, released):
    then = inspect.signature(eval(f"lambda {released}: None")).parameters
    now = inspect.signature(operator.attrgetter(name)(cm)).parameters
    assert [each for each in now if each in then] == list(then)
    for each in now.values():
        if old := then.get(each.name):
            assert each.kind is old.kind or each.name == "self"
            assert old.default in (old.empty, each.default)
        else:
            is_optional = each.kind is each.KEYWORD_ONLY and each.default is not each.empty
            assert is_optional or each.kind is each.VAR_KEYWORD


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_an_attribute_stays(name):
    assert operator.attrgetter(name)(cm)


@pytest.mark.parametrize(("name", "bases"), BASES.items())
def test_an_exception_keeps_its_bases(name, bases):
    assert all(issubclass(getattr(cm, name), base) for base in bases)


def test_a_star_import_brings_them_all():
    assert {name.partition(".")[0] for name in [*CALLS, *ATTRIBUTES, *BASES]} <= set(cm.__all__)
