import os
from contextlib import suppress
from pathlib import Path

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


@pytest.fixture(scope="session", autouse=True)
def symbolic_links(tmp_path_factory):
    """Wine makes none, and Windows only for some users. There, a test that makes one is skipped."""
    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):
        link.symlink_to("target")

    def skip(target, name, *_, **__):
        if Path(name).parent != tmp_path_factory.getbasetemp():  # pytest links each tmp_path there, and can do without
            pytest.skip("needs symbolic links")

    with pytest.MonkeyPatch.context() as patch:
        if not link.is_symlink():
            patch.setattr(os, "symlink", skip)
        yield
