import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests never read or fill the user's compile cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORGLASS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
