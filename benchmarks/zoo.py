"""Builds the benchmark models, each as $ZOO/NAME.onnx with its inputs in $ZOO/NAME.npz.

About 10 minutes and 8 GB for all. It needs an environment of its own:
pip install torch==2.14.1 torchvision==0.29.1 timm transformers onnx onnxscript onnxruntime onnxruntime-genai sympy
"""

import argparse
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np

ZOO = Path(os.environ.get("ZOO", Path.home() / ".cache/tensorglass-zoo"))


class FromTorch:
    """Builds a model that is exported from a module. `make` gives the module and its inputs."""

    def __init__(self, make, longest=None):
        self.make, self.longest = make, longest

    def dynamic_shapes(self, feeds):
        """With `longest`, the second axis of each input may have any length up to that."""
        import torch

        return self.longest and (({1: torch.export.Dim("length", max=self.longest)},) * len(feeds),)

    def __call__(self, name):
        import torch

        module, feeds = self.make()
        args = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            module.eval(),
            args,
            ZOO / f"{name}.onnx",
            input_names=list(feeds),
            dynamic_shapes=self.dynamic_shapes(feeds),
            external_data=False,
            verbose=False,
        )
        return feeds

    def save_program(self, name):
        import torch

        module, feeds = self.make()
        args = tuple(map(torch.from_numpy, feeds.values()))
        program = torch.export.export(module.eval(), args, dynamic_shapes=self.dynamic_shapes(feeds))
        torch.export.save(program, ZOO / f"{name}.pt2")


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype("f")


def tokens(n, types=False, batch=1):
    feeds = {
        "input_ids": np.random.default_rng(0).integers(1000, 20000, (batch, n)),
        "attention_mask": np.ones((batch, n), "i8"),
    }
    return feeds | {"token_type_ids": np.zeros((batch, n), "i8")} if types else feeds


def vision(arch, size, pretrained=False, batch=1):
    def make():
        import timm
        import torch

        torch.manual_seed(0)
        m = timm.create_model(arch, pretrained=pretrained)
        if not pretrained:  # give batch norm real statistics, or activations vanish
            for layer in m.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = None
            with torch.no_grad():
                m.train()(torch.randn(4, 3, size, size))
        m = timm.utils.reparameterize_model(m.eval())
        return m, {"x": normal(batch, 3, size, size)}

    return FromTorch(make)


def hub(repo, file, feeds):
    def build(name):
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(repo, file), ZOO / f"{name}.onnx")
        return feeds()

    return build


def encoder(repo, feeds, part=lambda m: m, longest=None):
    def make():
        import torch
        import transformers

        values = feeds()

        class Hidden(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.m = part(transformers.AutoModel.from_pretrained(repo))

            def forward(self, *args):
                return self.m(**dict(zip(values, args, strict=True))).last_hidden_state

        return Hidden(), values

    return FromTorch(make, longest)


def without_cache(model):
    model.config.use_cache = False
    return model


def source(name):
    build(name)
    return str(ZOO / f"{name}.onnx"), dict(np.load(ZOO / f"{name}.npz"))


def bert_fp16(name):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    path, feeds = source("bert")
    m = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
    m.topological_sort()
    onnx.save(m.model, ZOO / f"{name}.onnx")
    return feeds


def resnet50_int8(name):
    from onnxruntime import quantization as q

    path, feeds = source("resnet50")

    class Reader(q.CalibrationDataReader):
        batches = iter([feeds, {"x": -feeds["x"]}])

        def get_next(self):
            return next(self.batches, None)

    q.quantize_static(
        path,
        ZOO / f"{name}.onnx",
        Reader(),
        quant_format=q.QuantFormat.QDQ,
        per_channel=True,
        activation_type=q.QuantType.QUInt8,
        reduce_range=True,
    )
    return feeds


def llm(precision):
    def build(name):
        import onnx

        out = ZOO / f"{name}.d"
        subprocess.run(
            [
                sys.executable,
                "-m",
                "onnxruntime_genai.models.builder",
                "-m",
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                "-o",
                out,
                "-p",
                precision,
                "-e",
                "cpu",
                "-c",
                ZOO / "hf",
                "--extra_options",
                "hf_token=false",
            ],
            check=True,
            capture_output=True,
        )
        onnx.save(onnx.load(out / "model.onnx"), ZOO / f"{name}.onnx")
        cache = normal(30, 2, 1, 3, 127, 64)
        past = {f"past_key_values.{i}.{k}": cache[i, j] for i in range(30) for j, k in enumerate(("key", "value"))}
        return {"input_ids": np.array([[1000]]), "attention_mask": np.ones((1, 128), "i8")} | past

    return build


def link(name, model):
    """Another name for a large file."""
    (ZOO / f"{name}.onnx").unlink(missing_ok=True)
    (ZOO / f"{name}.onnx").hardlink_to(model)


def llm_prompt(decoder):
    def build(name):
        path, step = source(decoder)
        link(name, path)
        return {key: past[:, :, :0] for key, past in step.items() if past.ndim == 4} | tokens(256)

    return build


def smollm2_plain(name):
    import decoders

    feeds = decoders.smollm2(ZOO / f"{name}.d", ZOO / "hf")
    link(name, ZOO / f"{name}.d/onnx/model.onnx")
    return feeds


def fastvlm(name):
    import decoders

    feeds = decoders.fastvlm(ZOO / f"{name}.d")
    link(name, ZOO / f"{name}.d/onnx/decoder_model_merged.onnx")
    return feeds


def sam_decoder(name):
    """Segment Anything's prompt encoder and mask decoder, seeded; the mask's size is an input's value."""
    import torch
    import transformers
    from torch.nn.functional import interpolate

    torch.manual_seed(0)
    config = transformers.SamConfig(vision_config={"num_hidden_layers": 1, "global_attn_indexes": []})
    sam = transformers.SamModel._from_config(config, attn_implementation="eager")
    for p in (p for p in sam.parameters() if p.dim() > 1):
        torch.nn.init.normal_(p, std=0.05)

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.sam = sam

        def forward(self, image_embeddings, point_coords, point_labels, mask_input, has_mask_input, orig_im_size):
            sparse, blank = sam.prompt_encoder(point_coords[None], point_labels[None].long(), None, None)
            dense = has_mask_input * sam.prompt_encoder.mask_embed(mask_input) + (1 - has_mask_input) * blank
            low, iou = sam.mask_decoder(
                image_embeddings, sam.get_image_wide_positional_embeddings(), sparse, dense, True
            )
            size, kept = orig_im_size.long(), torch.floor(1024 / orig_im_size.max() * orig_im_size + 0.5).long()
            masks = interpolate(low[0], (1024, 1024), mode="bilinear")[..., : kept[0], : kept[1]]
            return interpolate(masks, (size[0], size[1]), mode="bilinear"), iou[0], low[0]

    feeds = {
        "image_embeddings": normal(1, 256, 64, 64),
        "point_coords": np.array([[[809, 264]]], "f"),
        "point_labels": np.ones((1, 1), "f"),
        "mask_input": normal(1, 1, 256, 256),
        "has_mask_input": np.ones(1, "f"),
        "orig_im_size": np.array([1040, 1456], "f"),
    }
    torch.onnx.export(
        Decoder().eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        ZOO / f"{name}.onnx",
        input_names=list(feeds),
        output_names=["masks", "iou", "low_res_masks"],
        dynamo=False,
        opset_version=17,
        dynamic_axes={"point_coords": {1: "num_points"}, "point_labels": {1: "num_points"}},
    )
    return feeds


def sam_decoder_int8(name):
    from onnxruntime import quantization as q

    path, feeds = source("sam_decoder")
    q.quantize_dynamic(path, ZOO / f"{name}.onnx", weight_type=q.QuantType.QUInt8)
    return feeds


def mask_rcnn(name):
    """Seeded; nearly every size in it depends on the data."""
    import torch
    import torchvision

    torch.manual_seed(0)
    m = torchvision.models.detection.maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=3,
        min_size=224,
        max_size=320,
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=5,
    )
    for layer in m.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        m.backbone.train()(torch.randn(4, 3, 224, 320))
    feeds = {"image": normal(3, 224, 320) * 0.22 + 0.45}
    torch.onnx.export(
        m.eval(),
        ([torch.from_numpy(feeds["image"])],),
        ZOO / f"{name}.onnx",
        input_names=["image"],
        output_names=["boxes", "labels", "scores", "masks"],
        dynamo=False,
        opset_version=17,
    )
    return feeds


MINILM = "Xenova/all-MiniLM-L6-v2"
MODELS = {
    "resnet50": vision("resnet50.a1_in1k", 224, True),
    "resnet50_batch8": vision("resnet50.a1_in1k", 224, True, batch=8),
    "resnet18": vision("resnet18.a1_in1k", 224, True),
    "inception_v4": vision("inception_v4", 299),
    "mobilenetv3": vision("mobilenetv3_large_100", 224),
    "fastvit": vision("fastvit_mci3", 256),
    "minilm": hub(MINILM, "onnx/model.onnx", lambda: tokens(128, True)),
    "minilm_short": hub(MINILM, "onnx/model.onnx", lambda: tokens(16, True)),
    "minilm_long": hub(MINILM, "onnx/model.onnx", lambda: tokens(512, True)),
    "minilm_batch32": hub(MINILM, "onnx/model.onnx", lambda: tokens(128, True, batch=32)),
    "minilm_int8": hub(MINILM, "onnx/model_quantized.onnx", lambda: tokens(128, True)),
    "bert": encoder("google-bert/bert-base-cased", lambda: tokens(128)),
    "bert_dynamic": encoder("google-bert/bert-base-cased", lambda: tokens(128), longest=512),
    "bert_fp16": bert_fp16,
    "distilgpt2": encoder("distilbert/distilgpt2", lambda: tokens(128), without_cache),
    "vit": encoder("google/vit-base-patch16-224", lambda: {"pixel_values": normal(1, 3, 224, 224)}),
    "whisper": encoder("openai/whisper-tiny", lambda: {"input_features": normal(1, 80, 3000)}, lambda m: m.encoder),
    "detr": encoder("facebook/detr-resnet-50", lambda: {"pixel_values": normal(1, 3, 480, 640)}),
    "convnext": vision("convnext_tiny", 224),
    "efficientnet": vision("efficientnet_b0", 224),
    "densenet": vision("densenet121", 224),
    "swin": vision("swin_tiny_patch4_window7_224", 224),
    "regnet": vision("regnety_016", 224),
    "wav2vec2": encoder("facebook/wav2vec2-base-960h", lambda: {"input_values": normal(1, 48000)}),
    "mpnet": encoder("sentence-transformers/all-mpnet-base-v2", lambda: tokens(128)),
    "resnet50_int8": resnet50_int8,
    "sam_decoder": sam_decoder,
    "mask_rcnn": mask_rcnn,
    "sam_decoder_int8": sam_decoder_int8,
    "smollm2": llm("fp32"),
    "smollm2_int4": llm("int4"),
    "smollm2_prompt": llm_prompt("smollm2"),
    "smollm2_int4_prompt": llm_prompt("smollm2_int4"),
    "smollm2_plain": smollm2_plain,
    "fastvlm": fastvlm,
}


def build(name):
    if not (ZOO / f"{name}.npz").exists():
        np.savez(ZOO / f"{name}.npz", **MODELS[name](name))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"the default is all: {', '.join(MODELS)}")
    parser.add_argument("--pt2", action="store_true", help="also save NAME.pt2 where possible, for bench --vs torch")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in MODELS]:
        parser.error(f"there is no model {unknown[0]}")

    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
    warnings.filterwarnings("ignore")
    ZOO.mkdir(parents=True, exist_ok=True)
    status = 0
    for name in arguments.names or MODELS:
        try:
            build(name)
            if arguments.pt2 and isinstance(MODELS[name], FromTorch):
                MODELS[name].save_program(name)
            print("built", name, flush=True)
        except Exception as error:
            print("FAILED", name, repr(error)[:300], getattr(error, "stderr", b"")[-600:], flush=True)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
