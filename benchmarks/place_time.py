"""How long `place` takes without confirmation, from the start of its process. Fails past 5 seconds."""

import argparse
import subprocess
import sys
import time

from common import sources
from zoo import MODELS, ZOO

MOST_SECONDS = 5


def seconds(source, target):
    command = [sys.executable, "-m", "tensorglass", "place", source, "--target", target, "--no-confirm"]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="the default is every zoo model that is built")
    models = parser.parse_args().models or [name for name in MODELS if (ZOO / f"{name}.npz").exists()]
    slowest = 0
    print("| Model | qnn (s) | coreml (s) |\n| --- | ---: | ---: |")
    for name, source in sources(parser, models).items():
        qnn, coreml = seconds(source, "qnn"), seconds(source, "coreml")
        print(f"| {name} | {qnn:.1f} | {coreml:.1f} |", flush=True)
        slowest = max(slowest, qnn, coreml)
    return int(slowest > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
