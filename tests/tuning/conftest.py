import pytest
from tuning_kernels import kernel


@pytest.fixture
def no_known_choices(request, tmp_path, monkeypatch):
    """An empty cache, once the kernels that the tests share have been compiled into the usual one."""
    kernel("add", request.getfixturevalue("target") if "target" in request.fixturenames else "cpu")
    monkeypatch.setenv("CUDA_MDSPAN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
