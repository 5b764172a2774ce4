"""Starts Ray in a child process, such that it talks to nothing but this machine.

Even with usage statistics and the dashboard off, Ray's API server asks the clouds' metadata addresses which cloud
it is on.
"""

import os

START = """
from unittest import mock
import ray

def start_ray(**options):
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            address="local", num_cpus=3, num_gpus=0, resources={"TPU": 0}, include_dashboard=False,
            object_store_memory=100 << 20, **options,
        )
"""


def environment(home):
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # a cluster with one is not asked about either
    return os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "HOME": str(home)}
