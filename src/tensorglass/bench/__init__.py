"""Times models beside other engines, layer by layer, and against an earlier run."""

from tensorglass.bench.gate import Baseline, Verdict
from tensorglass.bench.measure import Report, bench
from tensorglass.bench.profile import LayerTime, Profile
from tensorglass.bench.results import EngineResult, ModelResult

__all__ = ["Baseline", "EngineResult", "LayerTime", "ModelResult", "Profile", "Report", "Verdict", "bench"]
