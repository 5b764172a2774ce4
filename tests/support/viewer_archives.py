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


def modular_network(blocks=6):
    """A stem of two layers, identical residual blocks, and a head of two, named as by PyTorch's older exporter.

    Each convolution is read as two nodes, takes a millisecond, and is fused with its ReLU. One layer computes a size.
    """
    names = ["/conv/Conv", "/act/Relu"]
    for block in range(blocks):
        names += [f"/body/block.{block}/{each}" for each in ("conv1/Conv", "act/Relu", "conv2/Conv", "Add")]
    names += ["/pool/GlobalAveragePool", "/fc/Gemm", "/Shape"]
    layers = [Layer(name, name.rpartition("/")[2]) for name in names]
    imported, kernels = ([Node("input", "x", "float32[1, 8]", kind="input")] for _ in range(2))
    results = []
    for place, layer in enumerate(layers[:-1]):
        shortcut = [results[-4]] if layer.op_type == "Add" else []
        for op in {"Conv": ["conv", "add"], "Relu": ["max"]}.get(layer.op_type, [layer.op_type.lower()]):
            inputs, details = [len(imported) - 1, *shortcut], {"tensors": f"t{place}_out"}
            imported.append(Node(op, layer.name, "float32[n, 8]", inputs, [place], details, sizes="float32[1, 8]"))
        results.append(len(imported) - 1)
        if layer.op_type == "Relu":
            kernels[-1].layers.append(place)
        else:
            kernels.append(
                Node(layer.op_type.lower(), layer.name, "float32[1, 8]", [len(kernels) - 1], [place], code=0)
            )
    imported.append(Node("size", names[-1], "int64[2]", [0], [len(layers) - 1]))
    imported.append(Node("output", "y", "float32[1, 8]", [results[-1]], kind="output"))
    kernels.append(Node("output", "y", "float32[1, 8]", [len(kernels) - 1], kind="output"))

    def of_convolutions(value):
        return [value if layer.op_type == "Conv" else None for layer in layers]

    columns = [
        Column("time", of_convolutions(0.001), unit="s", role="time", total="sum"),
        Column("added error", of_convolutions(0.03), role="error", total="squares"),
        Column("merged because", ["It saves a pass."] * len(layers), role="detail"),
    ]
    scheduled = Stage("scheduled", kernels, findings=[Findings("time", columns=columns)], code=["define <b>void</b>"])
    devices = Column(
        "device", [None if x.op_type == "Shape" else "cpu" if x.op_type == "Add" else "npu" for x in layers]
    )
    stages = [Stage("imported", imported), scheduled]
    return Archive("network", layers, stages, findings=[Findings("placement", columns=[devices])])
