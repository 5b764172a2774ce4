"""The models of the GPU's benchmarks, in float16 and with seeded weights. Nothing is downloaded."""

import functools
import json
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

TOKENS = 128


def _text_encoder(batch, **sizes):
    import torch
    import transformers

    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    return model, torch.randint(1000, 20000, (batch, TOKENS))


def _image_model(name, batch):
    import timm
    import torch

    model = timm.create_model(name)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):  # with its initial statistics and scales, activations vanish
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.1, 0.3)
            torch.nn.init.uniform_(layer.bias, 0.1, 0.3)
    if any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules()):
        with torch.no_grad():
            model.train()(torch.randn(2, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)


def _whisper_encoder(batch):
    import torch
    import transformers

    model = transformers.models.whisper.modeling_whisper.WhisperEncoder(transformers.WhisperConfig())
    return model, torch.randn(batch, 80, 3000)


ENCODERS = {
    "bert": _text_encoder,
    "minilm": functools.partial(_text_encoder, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "resnet50": functools.partial(_image_model, "resnet50"),
    "mobilenetv3": functools.partial(_image_model, "mobilenetv3_large_100"),
    "vit": functools.partial(_image_model, "vit_base_patch16_224"),
    "whisper": _whisper_encoder,
}


def encoder(name, batch):
    """A module of one input and one output, and its input."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            y = self.inner(x)
            return y if isinstance(y, torch.Tensor) else y[0]

    torch.manual_seed(0)
    model, x = ENCODERS[name](batch)
    return FirstOutput(model).eval().half().requires_grad_(False), x.half() if x.is_floating_point() else x


class Llama(NamedTuple):
    """The default sizes are Llama 3.2 1B's."""

    layers: int = 16
    width: int = 2048
    hidden: int = 8192
    heads: int = 32
    shared_heads: int = 8
    vocabulary: int = 128256
    context: int = 4096


def write_decoder(folder, bits, sizes):
    """A folder for `tg.TextModel`, with the words w0, w1 and so on. Returns the bytes of weights that a token reads."""
    import tokenizers

    folder.mkdir(parents=True, exist_ok=True)
    words = tokenizers.models.WordLevel({f"w{token}": token for token in range(sizes.vocabulary)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "max_position_embeddings": sizes.context}))
    return save_decoder(folder / "model.onnx", bits, sizes)


def save_decoder(path, bits, sizes):
    """In the form of onnxruntime-genai's exports."""
    random, head = np.random.default_rng(0), sizes.width // sizes.heads
    nodes, weights, read = [], [], 0

    def constant(array):
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def node(kind, *inputs, outputs=(), **attributes):
        domain = "com.microsoft" if kind in ("MatMulNBits", "GroupQueryAttention") else ""
        nodes.append(helper.make_node(kind, inputs, outputs or [f"v{len(nodes)}"], domain=domain, **attributes))
        return nodes[-1].output[0]

    def draw(*shape, spread):
        levels = (random.standard_normal(256) * spread).astype(np.float16)
        return levels[random.integers(256, size=shape, dtype=np.uint8)]

    def project(x, depth, width, **named):
        nonlocal read
        if bits == 16:
            read += 2 * depth * width
            return node("MatMul", x, constant(draw(depth, width, spread=depth**-0.5)), **named)
        codes = random.integers(256, size=(width, depth // 32, 4 * bits), dtype=np.uint8)
        scales = draw(width, depth // 32, spread=depth**-0.5 * 3.5 / 2**bits)
        read += codes.nbytes + scales.nbytes
        operands = x, constant(codes), constant(scales)
        return node("MatMulNBits", *operands, K=depth, N=width, bits=bits, block_size=32, **named)

    def norm(x):
        return node("SimplifiedLayerNormalization", x, constant(1 + draw(sizes.width, spread=0.1)), epsilon=1e-5)

    angles = np.outer(np.arange(sizes.context), 500000.0 ** (-np.arange(0, head, 2) / head))
    rotary = [constant(function(angles).astype(np.float16)) for function in (np.cos, np.sin)]
    one = constant(np.int64([1]))
    last = node("Cast", node("Sub", node("ReduceSum", "attention_mask", one, keepdims=0), one), to=TensorProto.INT32)
    total = node("Cast", node("Gather", node("Shape", "attention_mask"), constant(np.int64(1))), to=TensorProto.INT32)
    x = node("Gather", constant(draw(sizes.vocabulary, sizes.width, spread=1)), "input_ids")
    caches = [[f"{layer}.key", f"{layer}.value"] for layer in range(sizes.layers)]
    for pair in caches:
        packed = project(norm(x), sizes.width, (sizes.heads + 2 * sizes.shared_heads) * head)
        attended = node(
            "GroupQueryAttention",
            *(packed, "", "", *(f"past_key_values.{name}" for name in pair), last, total, *rotary),
            outputs=[f"attended.{pair[0]}", *(f"present.{name}" for name in pair)],
            num_heads=sizes.heads,
            kv_num_heads=sizes.shared_heads,
            do_rotary=1,
        )
        x = node("Add", x, project(attended, sizes.width, sizes.width))
        gate, up = (project(normed, sizes.width, sizes.hidden) for normed in [norm(x)] * 2)
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x = node("Add", x, project(gated, sizes.hidden, sizes.width))
    project(norm(x), sizes.width, sizes.vocabulary, outputs=["logits"])

    def cache_ports(prefix, length):
        shape = ["batch", sizes.shared_heads, length, head]
        return [port(f"{prefix}.{name}", TensorProto.FLOAT16, shape) for pair in caches for name in pair]

    port = helper.make_tensor_value_info
    inputs = [
        port("input_ids", TensorProto.INT64, ["batch", "new"]),
        port("attention_mask", TensorProto.INT64, ["batch", "total"]),
        *cache_ports("past_key_values", "past"),
    ]
    outputs = [
        port("logits", TensorProto.FLOAT16, ["batch", "new", sizes.vocabulary]),
        *cache_ports("present", "total"),
    ]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph(nodes, "decoder", inputs, outputs), opset_imports=opsets, ir_version=10)
    for tensor in weights:
        model.graph.initializer.add().CopyFrom(tensor)
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
    return read
