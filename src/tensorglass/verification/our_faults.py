"""Names the rule or the kernel of our own compiler that makes a case fail."""

from __future__ import annotations

from bisect import bisect_left

from tensorglass.compare.layers import LayerComparison
from tensorglass.compare.traces import InterpretedTrace, NativeTrace
from tensorglass.engine import compiler
from tensorglass.engine.graphs import with_fallback
from tensorglass.errors import RunError
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.interpreter import Interpreter
from tensorglass.passes.driver import Driver
from tensorglass.progress import silent
from tensorglass.runtime.device import Device
from tensorglass.verification.cases import Case
from tensorglass.verification.results import Culprit
from tensorglass.verification.runners import Outcome, judge
from tensorglass.verification.tolerance import Tolerance


def blame(case: Case, outcome: Outcome, tolerance: Tolerance, device: Device) -> Culprit:
    """The interpreter runs the rewritten graph. If that is wrong too, a rule is guilty, and otherwise a kernel."""
    speculative = _meets_assumptions(case)
    backend = compiler.backend_for(device.platform, speculative)

    def read() -> Graph:
        return case.model.source.read(case.variant, speculative)

    def fails(driver: Driver) -> bool:
        def run() -> dict[str, Array]:
            compiler.optimise(graph := read(), backend, driver, silent)
            return Interpreter().run(graph, case.feeds)

        return judge(case, tolerance, run).is_fault(case)

    if not fails(whole := Driver()):
        if outcome.symptom != "mismatch":
            return Culprit("kernel", "the rewritten graph is right, so the fault is in making or running its kernels")
        native = NativeTrace(read(), device)
        if not speculative:
            native.compiled.assume_nothing()
        return with_fallback(lambda: _blame_kernel(case, native), native.compiled)
    firings = [(log.name, firing) for log in whole.log for firing in log.firings]
    count = bisect_left(range(len(firings) + 1), True, key=lambda count: fails(Driver(stop_after=count)))
    if count == 0:
        return Culprit("unknown", "the graph that is read for the usual case is wrong before any rule has fired")
    if count > len(firings):
        return Culprit("rewrite", f"a rule of the pass {whole.log[-1].name!r} stops the compiler")
    name, firing = firings[count - 1]
    explanation = f"the results are right until the rule {firing.rule} fires, in the pass {name!r}"
    return Culprit("rewrite", explanation, tuple(layer.name for layer in firing.provenance), rewrites=(firing.rule,))


def _meets_assumptions(case: Case) -> bool:
    try:
        Interpreter().run(case.model.source.read(case.variant, speculative=True), case.feeds)
    except RunError:
        return False
    return True


def _blame_kernel(case: Case, native: NativeTrace) -> Culprit:
    comparison = LayerComparison(InterpretedTrace(case.graph), native)
    comparison.include(case.feeds)
    worst = max(comparison.errors, key=lambda error: error.added.relative_l2, default=None)
    if worst is None or not worst.added.relative_l2:
        return Culprit("kernel", "the rewritten graph is right, and so is each kernel when the run pauses after it")
    launches = [
        launch for launch in native.compiled.plan.launches() if not set(worst.layers).isdisjoint(launch.provenance)
    ]
    kernel = ", ".join(dict.fromkeys(launch.name for launch in launches)) or None
    explanation = (
        f"the rewritten graph is right, but the kernel {kernel or 'for these layers'} adds a relative error of "
        f"{worst.added.relative_l2:.3g}"
    )
    return Culprit("kernel", explanation, tuple(layer.name for layer in worst.layers), kernel=kernel)
