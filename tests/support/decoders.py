"""A one-layer decoder in ONNX, in the forms that exporters give it, and the same in NumPy with no cache."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.onnx_models import make_model

VOCABULARY, WIDTH, POSITIONS = 260, 8, 1024
PASTS, PRESENTS = (tuple(f"{kind}.0.{half}" for half in ("key", "value")) for kind in ("past_key_values", "present"))

_random = np.random.default_rng(0)
WEIGHTS = {
    name: _random.standard_normal(shape, np.float32) * scale
    for name, shape, scale in [
        ("table", (VOCABULARY, WIDTH), 1),
        ("places", (POSITIONS, WIDTH), 1),
        ("wq", (WIDTH, WIDTH), 0.3),
        ("wk", (WIDTH, WIDTH), 0.3),
        ("wv", (WIDTH, WIDTH), 0.6),
        ("head", (WIDTH, VOCABULARY), 1),
    ]
}


def reference_logits(tokens, context=0):
    """[position, VOCABULARY], in float64."""
    w = {name: x.astype(np.float64) for name, x in WEIGHTS.items()}
    x = w["table"][tokens] + w["places"][: len(tokens)] + context
    scores = np.where(np.tri(len(tokens), dtype=bool), (x @ w["wq"]) @ (x @ w["wk"]).T, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return (x + shares / shares.sum(-1, keepdims=True) @ x @ w["wv"]) @ w["head"]


def reference_greedy(tokens, count, context=0):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(reference_logits(tokens, context)[-1].argmax()))
    return tokens[-count:]


def _node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), output.split(), **attributes)


def _caches(form):
    def appending(outputs):
        return [
            _node("Concat", f"{past} {new}", output, axis=2)
            for past, new, output in zip(PASTS, "kv", outputs, strict=True)
        ]

    def branch(name, nodes):
        outputs = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
        return helper.make_graph(nodes, name, [], outputs)

    if form == "merged":
        branches = {
            "then_branch": branch("with_past", appending(["k1", "v1"])),
            "else_branch": branch("no_past", [_node("Identity", x, f"{x}0") for x in "kv"]),
        }
        return [_node("If", "use_cache_branch", " ".join(PRESENTS), **branches)]
    if form == "cacheless":
        return [_node("Identity", new, present) for new, present in zip("kv", PRESENTS, strict=True)]
    if form == "disguised":  # an op that changes no value hides the Concat from the state
        hiding = [_node("Min", f"{x} large", present) for x, present in zip(["k1", "v1"], PRESENTS, strict=True)]
        return appending(["k1", "v1"]) + hiding
    return appending(PRESENTS)


def decoder(form="plain", embeds=False, positions="position_ids", keep=False):
    """`form` is plain, merged, disguised or cacheless."""
    ids, rows = np.zeros((1, 1), np.int64), ("batch", "sequence")
    inputs = {"inputs_embeds": (np.float32, (*rows, WIDTH))} if embeds else {"input_ids": (np.int64, rows)}
    inputs["attention_mask"] = ids.dtype, ("batch", "total")
    inputs[positions] = ids.dtype, rows if positions == "position_ids" else rows[1:]
    if form != "cacheless":
        inputs |= dict.fromkeys(PASTS, (np.float32, ("batch", 1, "past", WIDTH)))
    if form == "merged":
        inputs["use_cache_branch"] = bool, (1,)
    if keep:
        inputs["num_logits_to_keep"] = ids.dtype, ()
    kept = [
        _node("Neg", "num_logits_to_keep", "n"),
        _node("Mul", "n one", "from"),
        _node("Slice", "h from end one", "y"),
    ]
    nodes = [
        _node("Identity", "inputs_embeds", "words") if embeds else _node("Gather", "table input_ids", "words"),
        _node("Gather", f"places {positions}", "where"),
        _node("Add", "words where", "x"),
        _node("Unsqueeze", "x one", "x4"),
        *(_node("MatMul", f"x4 w{name}", name) for name in "qkv"),
        *_caches(form),
        _node("Transpose", PRESENTS[0], "keys", perm=[0, 1, 3, 2]),
        _node("MatMul", "q keys", "scores"),
        _node("CumSum", "attention_mask axis", "counts"),
        _node("Unsqueeze", "counts middle", "key_counts"),
        _node("Add", f"{positions} one", "query_counts"),
        _node("Unsqueeze", "query_counts sides", "limits"),
        _node("LessOrEqual", "key_counts limits", "visible"),
        _node("Where", "visible scores hidden", "masked"),
        _node("Softmax", "masked", "shares"),
        _node("MatMul", f"shares {PRESENTS[1]}", "mixed"),
        _node("Squeeze", "mixed one", "update"),
        _node("Add", "x update", "h"),
        *(kept if keep else [_node("Identity", "h", "y")]),
        _node("MatMul", "y head", "logits"),
    ]
    integers = {"one": [1], "axis": 1, "middle": [1, 2], "sides": [-3, -1], "end": [2**62]}
    constants = {**WEIGHTS, **integers, "hidden": np.float32(-1e30), "large": np.float32(1e30)}
    feeds = {name: np.zeros((), dtype) for name, (dtype, _) in inputs.items()}
    outputs = ["logits", *(() if form == "cacheless" else PRESENTS)]
    return make_model(nodes, feeds, outputs, constants, shapes={name: shape for name, (_, shape) in inputs.items()})


def embedder() -> onnx.ModelProto:
    nodes, feeds = [_node("Gather", "table input_ids", "inputs_embeds")], {"input_ids": np.zeros((), np.int64)}
    return make_model(nodes, feeds, ["inputs_embeds"], WEIGHTS, shapes={"input_ids": ("batch", "sequence")})


def encoder() -> onnx.ModelProto:
    """Each token's vector, plus that of its position."""
    nodes = [
        _node("Gather", "table input_ids", "words"),
        _node("CumSum", "attention_mask axis", "positions", exclusive=1),
        _node("Gather", "places positions", "where"),
        _node("Add", "words where", "sum"),
        _node("MatMul", "sum wq", "last_hidden_state"),
    ]
    feeds = dict.fromkeys(["input_ids", "attention_mask"], np.zeros((), np.int64))
    shapes = dict.fromkeys(feeds, ("batch", "length"))
    return make_model(nodes, feeds, ["last_hidden_state"], {**WEIGHTS, "axis": 1}, shapes=shapes)


def reference_states(tokens):
    return (WEIGHTS["table"][list(tokens)].astype(np.float64) + WEIGHTS["places"][: len(tokens)]) @ WEIGHTS["wq"]


def cross_decoder(form):
    """It adds the mean of the encoder's states to each token. `form` is first, with_past or merged, as on the hub."""
    model = decoder("merged" if form == "merged" else "plain", embeds=True)
    past, present = "past_key_values.0.encoder.key", "present.0.encoder.key"
    graph, states = model.graph, ("batch", "encoder_length", WIDTH)

    def branch(source):
        output = helper.make_tensor_value_info(f"from_{source}", TensorProto.FLOAT, None)
        return helper.make_graph([_node("Identity", source, output.name)], source, [], [output])

    sources = {"first": ["encoder_hidden_states"], "with_past": [past], "merged": [past, "encoder_hidden_states"]}[form]
    branches = dict(zip(["then_branch", "else_branch"], map(branch, sources), strict=False))
    nodes = [
        _node("If", "use_cache_branch", present, **branches)
        if form == "merged"
        else _node("Identity", *sources, present),
        _node("ReduceMean", f"{present} one", "context"),
        _node("Gather", "table input_ids", "own"),
        _node("Add", "own context", "inputs_embeds"),
        *graph.node,
    ]
    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ("batch", "sequence")),
        *(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ("batch", f"length of {name}", WIDTH))
            for name in sources
        ),
        *(x for x in graph.input if x.name != "inputs_embeds"),
    ]
    outputs = [*graph.output, *([] if form == "with_past" else [helper.make_tensor_value_info(present, 1, states)])]
    model.graph.CopyFrom(helper.make_graph(nodes, "cross", inputs, outputs, graph.initializer))
    return model
