"""Small archives, written by hand, for the tests of the page."""

import copy
import math

from tensorglass.reporting.archive import (
    Archive,
    Axis,
    Chart,
    Column,
    Fact,
    Findings,
    Heading,
    Layer,
    Node,
    Ranked,
    Run,
    Series,
    Stage,
    Summary,
    Table,
)

AWKWARD_TEXTS = [
    "</script><script>console.error('ran')</script>",
    "<!--<script>",
    "<img src=missing.png onerror=\"console.error('ran')\">",
    "'single' \"double\" `back` \\ &amp; $script ${x}",
    "\u05e9\u05db\u05d1\u05d4 \u0637\u0628\u0642\u0629 \u202ereversed",
    "lone \ud800 surrogate",
    "\U0001f52c \u5c64 \u2028 emoji",
    "__proto__",
]


def residual_block():
    """conv1, relu1, conv2, add and softmax, of which the first two pairs fuse."""
    ops = {"conv1": "Conv", "relu1": "Relu", "conv2": "Conv", "add": "Add", "softmax": "Softmax"}
    imported = [
        Node("input", "x", kind="input"),
        Node("conv", inputs=[0], layers=[0]),
        Node("relu", inputs=[1], layers=[1]),
        Node("conv", inputs=[2], layers=[2]),
        Node("add", inputs=[3, 0], layers=[3]),
        Node("softmax", inputs=[4], layers=[4]),
    ]
    fused = [
        Node("input", "x", kind="input"),
        Node("conv + relu", type="f32[1,8]", inputs=[0], layers=[0, 1]),
        Node("conv + add", inputs=[1, 0], layers=[2, 3]),
        Node("softmax", inputs=[2], layers=[4]),
    ]
    findings = [
        Findings(
            "time",
            [Fact("latency", 0.01202, "s")],
            [Column("time", [0.002, None, 0.01, None, 2e-5], unit="s", role="time")],
            charts=[
                Chart(
                    "cost",
                    Axis("work", "FLOP", log=True),
                    Axis("time", "s"),
                    [Series("kernels", [0, 1e3, 1e6], [1, 0.002, 0.01], "points", [[4], [0], [2]])],
                )
            ],
        ),
        Findings(
            "error",
            [Fact("cosine", 0.99997)],
            [Column("added error", [0.01, 0.0, 0.25, math.nan, math.inf], role="error")],
        ),
        Findings(
            "placement",
            columns=[
                Column("device", [None, "NPU", "NPU", "CPU"], over="nodes"),
                Column("reason", [None, None, None, "the axis is not the last"], over="nodes", role="detail"),
            ],
            tables=[Table("refused", [Heading("layer"), Heading("size", "B")], [["softmax", 2500]], [[4]])],
        ),
        Findings("mine", failure="ZeroDivisionError: division by zero"),
    ]
    summary = Summary(
        "The outputs differ.",
        "bad",
        [Fact("latency", 0.01202, "s")],
        slowest=[Ranked([2, 3], 0.01, "s"), Ranked([0, 1], 0.002, "s")],
        errors=[Ranked([2], 0.25)],
        advice="Keep conv2 in float.",
        advice_layers=[2],
    )
    stages = [Stage("imported", imported), Stage("simplified", imported), Stage("fused", fused, findings=findings)]
    return Archive("block.onnx", [Layer(name, op) for name, op in ops.items()], stages, summary)


def two_runs():
    before = residual_block()
    after = copy.deepcopy(before)
    for stage in after.stages:
        stage.run = 1
    after.stages[-1].findings[0].columns[0].values[2] = 0.004
    change = Findings("changes", columns=[Column("change in time", [0.0, None, -0.006, None, 0.0], unit="s")])
    return Archive(
        "before and after",
        before.layers,
        before.stages + after.stages,
        Summary("The second is faster.", "good"),
        findings=[change],
        runs=[Run("before", before.summary), Run("after", after.summary)],
    )


def awkward_names():
    """Every text that an archive can hold is awkward."""
    texts, everything = AWKWARD_TEXTS, " ".join(AWKWARD_TEXTS)
    nodes = [
        Node(text, text, text, [place - 1] if place else [], [place], {text: text}) for place, text in enumerate(texts)
    ]
    facts = [Fact(text, text, text, text) for text in texts]
    axis = Axis(everything, everything)
    findings = Findings(
        everything,
        facts,
        [Column(everything, list(texts))],
        [Table(everything, [Heading(everything)], [[text] for text in texts])],
        [Chart(everything, axis, axis, [Series(text, [1.0], [1.0]) for text in texts])],
        everything,
    )
    summary = Summary(
        everything, "warning", facts, [Ranked([0], 1.0, everything, everything)], advice=everything, notes=texts
    )
    return Archive(
        everything,
        [Layer(text, text, text) for text in texts],
        [Stage(everything, nodes, everything, [findings])],
        summary,
        facts,
    )


def chain(length):
    nodes = [Node("relu", inputs=[place - 1] if place else [], layers=[place]) for place in range(length)]
    return Archive("chain", [Layer(f"layer{place}", "Relu") for place in range(length)], [Stage("imported", nodes)])
