"""How the time of a cold compile grows with the length of a chain of nodes. Fails if it is far from linear."""

import argparse
import itertools
import sys
import time

import numpy as np
from common import positive
from onnx import TensorProto, helper, numpy_helper

import tensorglass as tg

WIDTH = 8
GROWTH, MOST_SLOWDOWN = 10, 15

# Each step is an operator, its inputs ("." is the last result and ".." the one before) and its attributes.
CHAINS = {
    "pointwise": [("Add", [".", "bias"], {}), ("Tanh", ["."], {}), ("Mul", [".", ".."], {}), ("Neg", ["."], {})],
    "mixed": [
        ("MatMul", [".", "weights"], {}),
        ("Add", [".", "bias"], {}),
        ("Tanh", ["."], {}),
        ("Reshape", [".", "split"], {}),
        ("Transpose", ["."], {"perm": [0, 2, 1]}),
        ("Reshape", [".", "merged"], {}),
        ("ReduceMean", ["."], {"axes": [1]}),
        ("Sub", ["..", "."], {}),
        ("Softmax", ["."], {}),
        ("Add", [".", "x"], {}),
    ],
}


def make_chain(steps, length):
    random = np.random.default_rng(0)
    stored = {
        "weights": random.standard_normal((WIDTH, WIDTH), np.float32),
        "bias": random.standard_normal(WIDTH, np.float32),
        "split": np.array([0, 2, WIDTH // 2]),
        "merged": np.array([0, WIDTH]),
    }
    nodes, recent = [], {".": "x", "..": "x"}
    for position, (op_type, inputs, attributes) in zip(range(length), itertools.cycle(steps)):
        nodes.append(helper.make_node(op_type, [recent.get(x, x) for x in inputs], [f"v{position}"], **attributes))
        recent = {".": f"v{position}", "..": recent["."]}
    graph = helper.make_graph(
        nodes,
        "chain",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", WIDTH])],
        [helper.make_tensor_value_info(recent["."], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(data, name) for name, data in stored.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def compile_seconds(steps, length):
    """Processor time, which other work on the machine disturbs less than it does the clock."""
    model = make_chain(steps, length)
    start = time.process_time()
    compiled = tg.compile(model, cache=False)
    seconds = time.process_time() - start
    compiled.run({"x": np.ones((3, WIDTH), np.float32)})
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chain", choices=CHAINS, help="the default is both")
    parser.add_argument("--nodes", type=positive, default=5000, metavar="N", help="in the shorter chain (5000)")
    options = parser.parse_args()
    compile_seconds(CHAINS["mixed"], 10)  # imports the compiler
    print(f"| Chain | {options.nodes:,} nodes | {GROWTH * options.nodes:,} nodes | Ratio |\n| --- | --: | --: | --: |")
    ratios = []
    for name in [options.chain] if options.chain else CHAINS:
        short, long = (compile_seconds(CHAINS[name], options.nodes * factor) for factor in (1, GROWTH))
        ratios.append(long / short)
        print(f"| {name} | {short:.1f} s | {long:.1f} s | {ratios[-1]:.1f} |", flush=True)
    return int(max(ratios) > MOST_SLOWDOWN)


if __name__ == "__main__":
    sys.exit(main())
