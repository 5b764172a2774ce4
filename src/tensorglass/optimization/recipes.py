"""The choices that make an optimized model, and the file that keeps them."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from tensorglass.errors import InputError
from tensorglass.files import atomic_write
from tensorglass.samples.fitting import list_names
from tensorglass.sources.output_paths import naming_output

FLOAT = "float32"
VERSION = 1


class Recipe(NamedTuple):
    target: str
    refined: bool
    """Whether the layers' inputs are equalised, and their weights rounded by GPTQ."""
    layers: Mapping[str, str]
    """Each layer's form, by its name."""

    def save(self, path: Path) -> None:
        text = json.dumps({"version": VERSION, **self._asdict()}, indent=2)
        with naming_output(path), atomic_write(path) as file:
            file.write(f"{text}\n".encode())

    def completed(self, names: Collection[str], forms: Collection[str]) -> Recipe:
        """A layer that it leaves out stays in float32."""
        if unknown := [name for name in self.layers if name not in names]:
            raise InputError(f"the recipe has layers that the model lacks: {list_names(unknown)}")
        if unknown := sorted(set(self.layers.values()) - set(forms)):
            raise InputError(f"the target {self.target} has no form {list_names(unknown)}; it has {list_names(forms)}")
        return self._replace(layers={name: self.layers.get(name, FLOAT) for name in names})


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    try:
        stated = json.loads(Path(path).read_bytes())
    except (OSError, TypeError) as error:
        raise InputError(f"the recipe {path} can't be read: {getattr(error, 'strerror', error)}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"the recipe {path} is not JSON: {error}") from None
    match stated:
        case {"version": version} if version not in (VERSION, str(VERSION)):
            raise InputError(f"the recipe {path} has the version {version!r}, and this release reads only {VERSION}")
        case {"version": _, "target": str(target), "refined": bool(refined), "layers": dict(layers)}:
            # A form that is no text is kept as it was written, for `completed` to refuse by name.
            return Recipe(target, refined, {k: v if isinstance(v, str) else json.dumps(v) for k, v in layers.items()})
    raise InputError(
        f"the recipe {path} must have a version, a target, refined as true or false, and layers with forms"
    )
