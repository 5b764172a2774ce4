"""Times exports of LightGBM, XGBoost and scikit-learn beside ONNX Runtime, once their outputs are seen to agree.

It needs lightgbm, xgboost, scikit-learn, onnxmltools and skl2onnx. The models are trained on seeded data.
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tensorglass as tg
from tensorglass.bench.race import race

FEATURES, TRAINING_ROWS, BATCHES, ROUNDS = 28, 10_000, (1, 1000), 9


def dataset(rows: int, seed: int) -> tuple[Any, Any]:
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, FEATURES), np.float32)
    return x, np.sin(x[:, :14] * x[:, 14:]).sum(1) + x @ np.linspace(-1, 1, FEATURES) + random.standard_normal(rows)


def exports(folder: Path) -> Iterator[Path]:
    """Each library's own defaults, and each converter's, which give a classifier's odds as a dict for each row."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import ensemble

    x, y = dataset(TRAINING_ROWS, seed=0)
    targets = {"regressor": y, "binary": np.digitize(y, [0]), "multiclass": np.digitize(y, [-3, -1, 1, 3])}
    types = [("x", FloatTensorType([None, FEATURES]))]
    libraries: dict[str, tuple[Any, Any, Callable[[Any], Any]]] = {
        "lightgbm": (
            lightgbm.LGBMRegressor(verbose=-1, n_jobs=1),
            lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
            lambda model: onnxmltools.convert_lightgbm(model, initial_types=types),
        ),
        "xgboost": (
            xgboost.XGBRegressor(n_jobs=1),
            xgboost.XGBClassifier(n_jobs=1),
            lambda model: onnxmltools.convert_xgboost(model, initial_types=types),
        ),
        "sklearn_forest": (
            ensemble.RandomForestRegressor(max_features="sqrt", random_state=0),
            ensemble.RandomForestClassifier(random_state=0),
            lambda model: skl2onnx.to_onnx(model, x[:1]),
        ),
        "sklearn_boosting": (
            ensemble.GradientBoostingRegressor(max_features="sqrt", random_state=0),
            ensemble.GradientBoostingClassifier(max_features="sqrt", random_state=0),
            lambda model: skl2onnx.to_onnx(model, x[:1]),
        ),
    }
    for library, (regressor, classifier, convert) in libraries.items():
        for task, target in targets.items():
            path = folder / f"{library}_{task}.onnx"
            if not path.exists():
                model = (regressor if task == "regressor" else classifier).fit(x, target)
                path.write_bytes(convert(model).SerializeToString())
            yield path


def require_agreement(ours: list[Any], theirs: list[Any]) -> None:
    for outputs in zip(ours, theirs, strict=True):
        got, want = (np.array([[*row.values()] for row in y]) if isinstance(y, list) else y for y in outputs)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def seconds(sessions: list[Any], feeds: list[dict[str, Any]], clock: Callable[[], float]) -> list[float]:
    """The engines take turns. Each call has other rows, so that the processor can't learn the branches by heart."""
    timers = [
        timeit.Timer(lambda session=session: [session.run(None, feed) for feed in feeds], timer=clock)
        for session in sessions
    ]
    turns = [lambda timer=timer: min(timer.repeat(3, 1)) / len(feeds) for timer in timers]
    return [statistics.median(times) for times in race(turns, ROUNDS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Where the exports are kept between runs.")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    clock = time.thread_time if arguments.threads == 1 else time.perf_counter  # other processes disturb the first less
    onnxruntime.set_default_logger_severity(3)
    print("| Model | Batch | tensorglass (µs) | ONNX Runtime (µs) | Speed-up |\n| --- | ---: | ---: | ---: | ---: |")
    for path in exports(arguments.folder):
        sessions = []
        for engine in (tg, onnxruntime):
            options = engine.SessionOptions()
            options.intra_op_num_threads = arguments.threads
            sessions.append(engine.InferenceSession(str(path), options))
        name = sessions[0].get_inputs()[0].name
        for batch in BATCHES:
            feeds = [{name: dataset(batch, seed)[0]} for seed in range(1, 1 + max(4, 500 // batch))]
            for feed in feeds:
                require_agreement(*(session.run(None, feed) for session in sessions))
            ours, theirs = seconds(sessions, feeds, clock)
            print(
                f"| {path.stem} | {batch} | {ours * 1e6:.1f} | {theirs * 1e6:.1f} | {theirs / ours:.2f}× |", flush=True
            )


if __name__ == "__main__":
    main()
