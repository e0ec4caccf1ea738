"""What the tests of the cache share."""

import logging

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, and an empty working directory."""
    monkeypatch.setenv("CUDA_MDSPAN_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "cache"


@pytest.fixture(params=["cuda", "cpu"])
def compiler(request, unchecked):
    """A target for tests that only compile, which needs no GPU."""
    return request.param


@pytest.fixture
def compiles(caplog):
    """Counts the compiles since it was last called."""
    caplog.set_level(logging.INFO, "cuda_mdspan")

    def count():
        found = sum(message.startswith("compiled") for message in caplog.messages)
        caplog.clear()
        return found

    return count
