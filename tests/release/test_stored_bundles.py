"""A bundle of each format still opens, whole. `make_bundles.py` wrote these files."""

from pathlib import Path

import numpy as np
import pytest

import cuda_mdspan as cm


@pytest.mark.parametrize("name", ["v1"])
def test_a_bundle_has_its_source_headers_options_link_and_variables(name, target):
    path = Path(__file__).with_name("bundles") / f"{name}.zip"
    module = cm.Module.load(path, target=target, check_bounds=False)
    whole, real = np.zeros(1, np.int32), np.zeros(1)
    assert module.kernels == ["plain", "times", "times<int, 4>"]
    module.get_kernel("plain")[1, 1]({"a": 10, "b": 3}, out=whole)
    module.get_kernel("times")[1, 1](real)
    assert (whole[0], real[0]) == (10123, 114)
