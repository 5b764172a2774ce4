"""Answers each line of JSON with optimum's text, for `served.py seq2seq`. It needs an older transformers than ours."""

import json
import sys

import onnxruntime
import soundfile
import soxr
import torch
import transformers
from optimum.onnxruntime import ORTModelForSeq2SeqLM, ORTModelForSpeechSeq2Seq

name, options = sys.argv[1], onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[2])
options.add_session_config_entry("session.force_spinning_stop", "1")  # each of its sessions has its own threads
torch.set_num_threads(1)  # or they would spin too
answers, sys.stdout = sys.stdout, sys.stderr
kind = ORTModelForSpeechSeq2Seq if "whisper" in name else ORTModelForSeq2SeqLM
model = kind.from_pretrained(name, export=True, session_options=options)
processor = transformers.AutoProcessor.from_pretrained(name)

for request in map(json.loads, sys.stdin):
    if "audio" in request:
        samples, rate = soundfile.read(request["audio"], dtype="float32", always_2d=True)
        feeds = processor(soxr.resample(samples.mean(1), rate, 16_000), sampling_rate=16_000, return_tensors="pt")
    else:
        feeds = processor(request["prompt"], return_tensors="pt")
    (tokens,) = model.generate(**feeds, num_beams=request["beams"], max_new_tokens=request["max_tokens"])
    print(json.dumps(processor.decode(tokens, skip_special_tokens=True)), file=answers, flush=True)
