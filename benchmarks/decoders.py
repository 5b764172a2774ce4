"""Plain PyTorch exports of text decoders, in the hub's layout, with what transformers itself computes from them."""

import json

import numpy as np
import torch
import transformers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (
    "Explain why the sky is blue.",
    "Write a Python function that tests whether a number is prime, and explain it.",
    "Tell me a long story about a lighthouse keeper.",
    "How do I bake bread? Give every step.",
    "Describe a café in São Paulo in great detail.",
)
IMAGE_PROMPT = "w11 w7 w42 w23 w99"
"""The seeded models' words are w0, w1 and so on."""


class Step(torch.nn.Module):
    """One call of a decoder, with its cache as plain tensors."""

    def __init__(self, body, head, takes):
        super().__init__()
        self.body, self.head, self.takes = body, head, takes

    def forward(self, tokens, attention_mask, position_ids, *past):
        cache = transformers.DynamicCache(config=self.body.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        inputs = {self.takes: tokens, "attention_mask": attention_mask, "position_ids": position_ids}
        hidden = self.body(**inputs, cache=cache)
        present = [x for layer in cache.layers for x in (layer.keys, layer.values)]
        return self.head(hidden.last_hidden_state), *present


def export(module, feeds, outputs, axes, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    names = {"input_names": list(feeds), "output_names": outputs, "dynamic_axes": axes}
    with torch.no_grad():
        torch.onnx.export(module.eval(), tuple(feeds.values()), str(path), dynamo=False, opset_version=17, **names)


def export_decoder(body, head, takes, path):
    """Returns the inputs of one step after 127 tokens."""
    config, random = body.config, torch.Generator().manual_seed(0)
    caches = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    pasts, presents = ([f"{prefix}.{cache}" for cache in caches] for prefix in ("past_key_values", "present"))
    past_shape = (1, config.num_key_value_heads, 127, config.hidden_size // config.num_attention_heads)

    def feeds(length):
        ids = torch.full((1, length), 100)
        return {
            takes: ids if takes == "input_ids" else body.get_input_embeddings()(ids).detach(),
            "attention_mask": torch.ones(1, 127 + length, dtype=torch.int64),
            "position_ids": torch.arange(127, 127 + length)[None],
        } | {name: torch.randn(past_shape, generator=random) for name in pasts}

    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in (takes, "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch_size", 1: "total_sequence_length"}
    axes |= {name: {0: "batch_size", 2: "past_sequence_length"} for name in pasts}
    axes |= {name: {0: "batch_size", 2: "total_sequence_length"} for name in presents}
    export(Step(body, head, takes), feeds(3), ["logits", *presents], axes, path)
    return {name: x.numpy() for name, x in feeds(1).items()}


def smollm2(folder, downloads):
    """Also writes transformers' greedy tokens for each prompt to expected.json."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2, cache_dir=downloads)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, cache_dir=downloads, dtype=torch.float32, attn_implementation="eager"
    )
    for part in (tokenizer, model.config, model.generation_config):
        part.save_pretrained(folder)
    feeds = export_decoder(model.model, model.lm_head, "input_ids", folder / "onnx/model.onnx")

    def greedy(prompt):
        chat = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        return model.generate(**inputs, max_new_tokens=64, do_sample=False)[0, inputs["input_ids"].shape[1] :].tolist()

    (folder / "expected.json").write_text(json.dumps({prompt: greedy(prompt) for prompt in PROMPTS}))
    return feeds


class ImageFeatures(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, pixel_values):
        return self.model.get_image_features(pixel_values, return_dict=True).pooler_output


def fastvlm_config(tiny):
    """The tiny one's vision tower is a ConvNeXt, since FastViT comes from timm, which needs torchvision."""
    if tiny:
        tower = transformers.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], hidden_size=16)
        sizes = {"vocab_size": 256, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
        text = transformers.Qwen2Config(**sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.3)
        return transformers.FastVlmConfig(vision_config=tower, text_config=text, image_token_index=255)
    sizes = {"vocab_size": 151680, "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24}
    text = transformers.Qwen2Config(**sizes, num_attention_heads=14, num_key_value_heads=2, tie_word_embeddings=True)
    return transformers.FastVlmConfig(text_config=text)


def keep_signal_alive(model, side):
    """Scales each convolution to an output of unit variance. With seeded weights the image would otherwise fade out."""

    def rescale(layer, _, output):
        spread = output.std()
        for parameter in layer.parameters():
            parameter /= spread
        return output / spread

    hooks = [m.register_forward_hook(rescale) for m in model.modules() if isinstance(m, torch.nn.Conv2d)]
    with torch.no_grad():
        model.get_image_features(torch.rand(1, 3, side, side))
    for hook in hooks:
        hook.remove()


def write_tokenizer(folder, config):
    words = {f"w{i}": i for i in range(config.text_config.vocab_size) if i != config.image_token_id}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": config.image_token_id, "content": "<image>", "special": True, **flags}],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": words | {"<image>": config.image_token_id}, "unk_token": "w0"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}w1 {{ m.content }} w2 {% endfor %}w3")


def fastvlm(folder, tiny=False, steps=8):
    """FastVLM with seeded weights, as three files. Also writes two images, and transformers' steps for each."""
    from PIL import Image

    torch.manual_seed(0)
    config, side = fastvlm_config(tiny), 32 if tiny else 1024
    model = transformers.FastVlmForConditionalGeneration._from_config(config, attn_implementation="eager").eval()
    keep_signal_alive(model, min(side, 256))
    processor = transformers.CLIPImageProcessorPil(
        size={"shortest_edge": side}, crop_size={"height": side, "width": side}, image_mean=[0] * 3, image_std=[1] * 3
    )
    for part in (config, processor):
        part.save_pretrained(folder)
    write_tokenizer(folder, config)

    for seed in range(2):
        colours = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
        image = Image.fromarray(colours).resize((640, 480), Image.Resampling.BICUBIC)
        image.save(folder / f"image{seed}.png")
        pixels = processor(image, return_tensors="pt")["pixel_values"]
        places = [config.image_token_id] * (side // (8 if tiny else 64)) ** 2
        ids = torch.tensor([[1, *places, *(int(word[1:]) for word in IMAGE_PROMPT.split()), 2, 3]])
        report = {"output_logits": True, "return_dict_in_generate": True}
        result = model.generate(input_ids=ids, pixel_values=pixels, max_new_tokens=steps, do_sample=False, **report)
        np.savez(folder / f"image{seed}.npz", prompt=IMAGE_PROMPT, logits=torch.cat(result.logits).numpy())

    parts, batch, sequence = folder / "onnx", {0: "batch_size"}, {0: "batch_size", 1: "sequence_length"}
    axes = {"pixel_values": batch, "image_features": batch}
    export(ImageFeatures(model), {"pixel_values": pixels}, ["image_features"], axes, parts / "vision_encoder.onnx")
    axes = {"input_ids": sequence, "inputs_embeds": sequence}
    export(model.get_input_embeddings(), {"input_ids": ids}, ["inputs_embeds"], axes, parts / "embed_tokens.onnx")
    body = model.model.language_model
    return export_decoder(body, model.lm_head, "inputs_embeds", parts / "decoder_model_merged.onnx")
