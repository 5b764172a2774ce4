"""Prints onnxruntime-genai's tokens per second. It is apart from generation.py so that the zoo's Python can run it."""

import json
import sys
import time

import onnxruntime_genai as genai


def tokens_per_second(folder, prompt, count, threads):
    config = genai.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)
    tokenizer = genai.Tokenizer(model)
    chat = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": prompt}]), add_generation_prompt=True)
    tokens = tokenizer.encode(chat)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=len(tokens) + count, do_sample=False)
    for _ in ("to warm up", "to time"):
        generator, stream, times = genai.Generator(model, parameters), tokenizer.create_stream(), []
        generator.append_tokens(tokens)
        while not generator.is_done():
            generator.generate_next_token()
            stream.decode(generator.get_next_tokens()[0])
            times.append(time.perf_counter())
    return (len(times) - 1) / (times[-1] - times[0])


if __name__ == "__main__":
    print(tokens_per_second(*sys.argv[1:3], *map(int, sys.argv[3:])))
