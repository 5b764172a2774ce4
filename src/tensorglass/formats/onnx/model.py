"""An ONNX file: opening it, and what it declares."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import onnx

from tensorglass.errors import ModelError
from tensorglass.formats.onnx import ports
from tensorglass.formats.onnx.blocks import Block, model_block, text_of, walk_nodes
from tensorglass.formats.onnx.outline import put_together, read_apart, require_graph
from tensorglass.formats.onnx.program import OnnxProgram
from tensorglass.formats.onnx.reader import Reader
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.formats.stored import map_model
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph
from tensorglass.ir.signature import Signature
from tensorglass.ir.structures import Structure
from tensorglass.ir.types import TensorType


class OnnxModel:
    def __init__(self, source: Path | bytes | Array | onnx.ModelProto, folder: Path | None = None) -> None:
        """`folder` holds the weight files of a model that is not given by its path."""
        parts = (require_graph(source), {}) if isinstance(source, onnx.ModelProto) else read_apart(map_model(source))
        self._weights, self.outline = parts[1], parts[0]
        """The message, in which large weights may be external data that only `tensors` can find."""
        self.tensors = TensorLoader(source.parent if isinstance(source, Path) else folder)
        self.tensors.held = self._weights

    @functools.cached_property
    def proto(self) -> onnx.ModelProto:
        """The message as it was given. Reading does not need it, since it takes another copy of the weights."""
        return put_together(self.outline, self._weights) if self._weights else self.outline

    @property
    def external_files(self) -> list[Path]:
        """The weight files that `read` has opened."""
        return list(self.tensors.folder.files)

    def signature(self) -> Signature:
        graph = self.outline.graph
        stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        inputs = [ports.declared(value) for value in graph.input if value.name not in stored]
        outputs = [ports.declared(value) for value in graph.output if ports.is_typed(value)]
        defaulted = [ports.declared(value) for value in graph.input if value.name in stored]
        return Signature(
            inputs=tuple(part for declared in inputs for part in ports.input_specs(*declared)),
            outputs=tuple(spec for spec, _ in outputs),
            optional_inputs=tuple(spec for spec, structure in defaulted if structure == Structure()),
            structures={spec.name: structure for spec, structure in inputs + outputs if structure != Structure()},
            metadata={
                "producer_name": text_of(self.outline.producer_name),
                "graph_name": text_of(graph.name),
                "graph_description": text_of(graph.doc_string),
                "domain": text_of(self.outline.domain),
                "description": text_of(self.outline.doc_string),
                "version": self.outline.model_version,
                "custom_metadata_map": {text_of(x.key): text_of(x.value) for x in self.outline.metadata_props},
            },
        )

    def op_counts(self) -> dict[str, int]:
        return dict(Counter(text_of(node.op_type) for node in walk_nodes(self.outline.graph.node)).most_common())

    def initial_buffers(self) -> dict[str, Array]:
        return {}

    def read(
        self,
        inputs: Mapping[str, TensorType],
        values: Mapping[str, Array],
        speculative: bool = False,
        any_rank: bool = False,
    ) -> Graph:
        """A graph that takes `inputs`, in which `values` and the stored defaults fill in for the other inputs."""
        reader = Reader(self._outlined, self.tensors, any_rank)
        try:
            return reader.read_model(inputs, values, Graph(speculative=speculative))
        except ModelError:
            if not (any_rank and reader.met_varying_ranks):
                raise
            # Reading every possible rank may hit a limit or an unsupported case, so try again with the usual ranks.
            with contextlib.suppress(ModelError):
                return self.read(inputs, values, speculative)
            raise

    @functools.cached_property
    def block(self) -> Block:
        """The main graph, checked and in order."""
        return model_block(self.proto.graph)

    @functools.cached_property
    def program(self) -> OnnxProgram:
        return OnnxProgram(self.proto, self.block)

    @functools.cached_property
    def _outlined(self) -> OnnxProgram:
        return OnnxProgram(self.outline, model_block(self.outline.graph)) if self._weights else self.program
