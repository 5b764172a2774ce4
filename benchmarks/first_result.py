"""first_result.py ENGINE MODEL INPUTS.npz THREADS: the least program that gets a result. startup.py times it."""

import resource
import sys
import time

import numpy as np


def peak_memory():
    """On Linux, getrusage would count the parent's peak too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with open("/proc/self/status") as lines:
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def main(engine, model, inputs, threads):
    feeds = dict(np.load(inputs))
    if engine in ("tensorglass", "artefact"):
        import tensorglass as tg

        session = (tg.load if engine == "artefact" else tg.compile)(model, threads=int(threads))
        loaded = time.time()
        session.run(feeds)
    else:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        loaded = time.time()
        session.run(None, feeds)
    print(loaded, time.time(), peak_memory())


if __name__ == "__main__":
    main(*sys.argv[1:])
