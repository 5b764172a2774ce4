"""clip.py MODEL.mlmodelc EXPECTED.npz: a Core ML CLIP text encoder against the same weights in PyTorch float32."""

import argparse
import functools
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from twins import turn

import tensorglass as tg
from tensorglass.bench.race import race
from tensorglass.compare.metrics import worst_difference
from tensorglass.formats.coreml.model import CoreMlModel

THREADS = 2
HEAD_SIZE = 64
BLOB = re.compile(r"\[([\d, ]*)\]> text_encoder_(\w+)_to_fp16 = const\(\)[^;]*offset = tensor<uint64, \[\]>\((\d+)\)")


class InPyTorch:
    def __init__(self, folder):
        stored = np.memmap(folder / "weights/weight.bin", np.uint8, "r")
        weights = {}
        for sizes, name, record in BLOB.findall((folder / "model.mil").read_text()):
            size, start = np.frombuffer(stored, "<u8", 2, int(record) + 8)
            weights[name] = stored[start : start + size].view("f2").reshape(*map(int, sizes.split(",")))
        words, width = weights["text_model_embeddings_token_embedding_weight"].shape
        config = transformers.CLIPTextConfig(
            vocab_size=words,
            hidden_size=width,
            intermediate_size=4 * width,
            projection_dim=width,
            num_hidden_layers=sum(name.endswith("fc1_weight") for name in weights),
            num_attention_heads=width // HEAD_SIZE,
            hidden_act="gelu",
            eos_token_id=2,
        )
        with torch.device("meta"):
            self.module = transformers.CLIPTextModelWithProjection(config).eval()
        # The program holds the positions' embedding already looked up, under a name of the converter's.
        weights["text_model_embeddings_position_embedding_weight"] = _positions(folder, stored, width)
        state = {key: torch.from_numpy(weights[key.replace(".", "_")].astype("f")) for key in self.module.state_dict()}
        self.module.load_state_dict(state, assign=True)

    @torch.inference_mode()
    def run(self, feeds):
        ids = torch.from_numpy(feeds["input_ids"]).long()
        return self.module(ids, position_ids=torch.arange(ids.shape[1])[None]).text_embeds.numpy()


def _positions(folder, stored, width):
    record = re.search(r"position_embeddings\w* = const[^;]*uint64, \[\]>\((\d+)", (folder / "model.mil").read_text())
    size, start = np.frombuffer(stored, "<u8", 2, int(record[1]) + 8)
    return stored[start : start + size].view("f2").reshape(-1, width)


def warm_peak(folder, inputs):
    command = [sys.executable, Path(__file__).with_name("first_result.py"), "tensorglass", folder, inputs, str(THREADS)]
    return int(subprocess.check_output(command).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("expected", type=Path, help="holds input_ids, and the outputs for them")
    arguments = parser.parse_args()
    folder, expected = arguments.folder, dict(np.load(arguments.expected))
    feeds = {"input_ids": expected.pop("input_ids")}

    started = time.perf_counter()
    CoreMlModel(folder / "model.mil").op_counts()
    print(f"parsed in {time.perf_counter() - started:.2f} s")
    ours = tg.compile(folder, threads=THREADS)
    outputs = ours.run(feeds)
    error = worst_difference([outputs[name] for name in expected], list(expected.values())).relative_l2
    np.savez(inputs := folder / "inputs.npz", **feeds)
    share = warm_peak(folder, inputs) / (folder / "weights/weight.bin").stat().st_size
    print(f"relative L2 error {error:.1e}; warm peak {share:.2f} times the weights")

    torch.set_num_threads(THREADS)
    theirs = InPyTorch(folder)
    np.testing.assert_allclose(theirs.run(feeds), expected["pooled_outputs"], atol=1e-3)
    times = race([functools.partial(turn, model, feeds) for model in (ours, theirs)], 4)
    first, second = (1e3 * statistics.median(each) for each in times)
    print(f"{first:.0f} ms, against {second:.0f} in PyTorch: {second / first:.2f} times as fast")


if __name__ == "__main__":
    main()
