import pytest
from support import onnx_models


@pytest.fixture(autouse=True, params=["interpreter", pytest.param("native", marks=pytest.mark.slow)])
def engine(request, monkeypatch):
    """Compiling thousands of small models takes minutes, so each test runs again in the slow tier to do it."""
    monkeypatch.setattr(onnx_models, "with_native", request.param == "native")
