"""How many threads to use when the user does not say: one for each physical performance core.

Kernels keep a core's vector units busy, so a second hardware thread would only share them and the cache. And every
kernel would wait for its last tile on an efficiency core.
"""

from tensorglass.runtime import host
from tensorglass.systems import system


def default_threads() -> int:
    """Only cores that the process may use count, and no more of them than its control group's quota."""
    return min(host.available_cores(), system.performance_cores())
