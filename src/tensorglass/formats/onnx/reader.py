"""Walks an ONNX graph and calls each operator's function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tensorglass.errors import ModelError, ShapeError, UnsupportedError
from tensorglass.formats.composite import strings
from tensorglass.formats.composite.control import branch, of_any_rank, settled, simplest
from tensorglass.formats.composite.ranks import AnyRank
from tensorglass.formats.layers import LayerContext
from tensorglass.formats.onnx import ports
from tensorglass.formats.onnx.blocks import Block, Step, check_nesting, function_block, text_of
from tensorglass.formats.onnx.node import OnnxCall
from tensorglass.formats.onnx.program import OnnxFunction, OnnxProgram
from tensorglass.formats.onnx.registry import OPERATORS
from tensorglass.formats.onnx.schemas import Schema, domain_of, find_schema, opsets_of
from tensorglass.formats.onnx.scope import Scope
from tensorglass.formats.onnx.strings import convert_any
from tensorglass.formats.onnx.tensors import TensorLoader
from tensorglass.ir import build as tb
from tensorglass.ir.dependencies import demand
from tensorglass.ir.dims import Dim
from tensorglass.ir.dtypes import Array
from tensorglass.ir.graph import Graph, Value
from tensorglass.ir.signature import NeedsInputShapesError
from tensorglass.ir.structures import output_parts
from tensorglass.ir.types import TensorType

READS_PER_NODE, SPARE_READS = 16, 20_000
"""A loop's body is read again when a size varies, and nodes after a change of rank are read once for each rank.
Nesting multiplies both, so the total is limited to this many reads for each node of the model, and this many more."""


class Reader:
    def __init__(self, program: OnnxProgram, tensors: TensorLoader, any_rank: bool = False) -> None:
        self.tensors, self.any_rank = tensors, any_rank
        self.guessed_a_rank = False
        """Whether a symbolic size was taken not to be 1, in order to give some value a rank."""
        self.met_varying_ranks = False
        self.main_values: Mapping[str, Any] = {}
        """The main graph's values by name, once it is read. One whose rank varies is absent, or is not a `Value`."""
        self._program = program
        self._reads_left = READS_PER_NODE * program.size + SPARE_READS
        self._depth = -1
        self._stored: dict[tuple[Block, str], Any] = {}
        self._named: set[tuple[Value, str]] = set()
        self._layers = LayerContext()

    def read_model(self, inputs: Mapping[str, TensorType], values: Mapping[str, Array], graph: Graph) -> Graph:
        """Fills `graph`, which is empty."""
        main = self._program.main
        graph.input_names = list(inputs)
        with tb.Builder(graph):
            given = {name: graph.add_input(type) for name, type in inputs.items()}
            given |= {name: tb.constant(data) for name, data in values.items()}
            try:
                outputs = self.read_block(main, ports.joined(given), Scope(ChainMap(), self._program.opsets))
            except ShapeError as error:
                if self.guessed_a_rank:
                    raise NeedsInputShapesError(f"unless a size that is squeezed is 1, {error}") from None
                raise
            parts = [part for pair in zip(main.outputs, outputs, strict=True) for part in self._output_parts(*pair)]
        graph.output_names = [name for name, _ in parts]
        graph.exit.set_inputs([value for _, value in parts])
        return graph

    def _output_parts(self, name: str, output: Any) -> list[tuple[str, Value]]:
        if isinstance(output, AnyRank) and not self.any_rank:
            raise demand(output.rank, f"the rank of the output {name!r}")
        layout, parts = ports.taken_apart(output)
        return list(zip(output_parts(name, layout, len(parts)), parts, strict=True))

    def read_block(self, block: Block, given: Mapping[str, Any], outer: Scope) -> list[Any]:
        scope = outer.nested()
        if block is self._program.main:
            self.main_values = scope.values
        stored = {name: self._load(block, name) for name in block.stored if name not in given}
        for name, value in (stored | dict(given)).items():
            self._define(name, value, scope)
        with self._deeper():
            self._read_steps(block, 0, len(block.steps), scope)
        return [scope.values[name] for name in block.outputs]

    def _load(self, block: Block, name: str) -> Any:
        if (block, name) not in self._stored:
            self._stored[block, name] = strings.constant(self.tensors.load(block.stored[name]))
        return self._stored[block, name]

    def _define(self, name: str, value: Any, scope: Scope) -> None:
        scope.values[name] = value
        if isinstance(value, Value) and scope.prefix is not None:
            label = scope.prefix + text_of(name)
            if (value, label) not in self._named:
                self._named.add((value, label))
                value.names.append(label)

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        builder = tb.current()
        provenance = builder.provenance
        self._depth += 1
        try:
            check_nesting(self._depth)
            yield
        finally:
            self._depth -= 1
            builder.provenance = provenance

    def _read_steps(self, block: Block, position: int, stop: int, scope: Scope) -> None:
        while position < stop:
            try:
                self._read_step(block.steps[position], scope)
                position += 1
            except tb.BranchRankError as error:
                position = self._read_both_ways(error, block, position, stop, scope)

    def _read_both_ways(self, cause: tb.BranchRankError, block: Block, start: int, stop: int, scope: Scope) -> int:
        """Reads on from a node whose rank depends on a condition, once for each outcome, and returns how far it got.

        The stretch doubles until the two agree on all ranks again, or until one of them turns out to be impossible.
        What still differs at the end of the block becomes an `AnyRank`.
        """
        self.met_varying_ranks, end = True, start + 1
        while True:
            end = min(2 * end - start, stop)
            try:
                self._read_stretch(cause.condition, block, start, end, scope)
            except tb.BranchRankError:
                if end == stop:
                    raise
            else:
                return end

    def _read_stretch(self, condition: Dim, block: Block, start: int, end: int, scope: Scope) -> None:
        made = (name for step in block.steps[start:end] for name in step.outputs)
        live = [name for name in made if block.last_reads.get(name, 0) >= end]

        def read() -> list[Any]:
            inner = scope.nested()
            with self._deeper():
                self._read_steps(block, start, end, inner)
            results = [inner.values[name] for name in live]
            return of_any_rank(results) if end == len(block.steps) else results

        for name, value in zip(live, simplest(branch(condition, read, read)), strict=True):
            self._define(name, value, scope)

    def _read_step(self, step: Step, scope: Scope) -> None:
        if scope.prefix is None:
            return self._convert(step, scope)
        layer = step.layer._replace(name=scope.prefix + step.layer.name) if scope.prefix else step.layer
        with self._layers.reading(layer, lambda: {name: scope.values[name] for name in step.proto.input if name}):
            self._spend_a_read()
            self._convert(step, scope)

    def _spend_a_read(self) -> None:
        self._reads_left -= 1
        if self._reads_left < 0:
            raise UnsupportedError(
                f"nested loops and branches of varying shape have grown the model past {READS_PER_NODE} times its "
                "size; pin the shapes of its inputs with --shape"
            )

    def _convert(self, step: Step, scope: Scope) -> None:
        operands = (scope.values[name] if name else None for name in step.proto.input)
        node = OnnxCall(step, [x and settled(x) for x in operands], self, scope)
        function = self._program.function(step.proto) if scope.prefix is not None else None
        results = self._call(function, node, f"{scope.prefix}{step.layer.name}/") if function else self._apply(node)
        results = results if isinstance(results, list | tuple) else [results]
        for position, name in enumerate(step.outputs):
            if name:
                if position >= len(results) or results[position] is None:
                    raise ModelError(f"it has no output {position}")
                self._define(name, results[position], scope)

    def _apply(self, node: OnnxCall) -> Any:
        domain = domain_of(node.proto.domain)
        schema = find_schema(domain, node.op_type, node.opset)
        if schema and node.scope.prefix is not None:
            schema.check(node.proto, node.attributes)
        if operator := OPERATORS.get((domain, node.op_type)):
            return convert_any(operator, node)
        if schema and schema.has_body:
            return self.expand(schema, node)
        raise UnsupportedError(f"it needs the unknown operator {node.op_type!r}")

    def expand(self, schema: Schema, node: OnnxCall) -> list[Any]:
        """Reads a node as the body by which the specification defines its operator."""
        types = [value.type if value else None for value in map(node.optional, range(len(node.operands)))]
        body = schema.body(node.proto, node.attributes, types)
        wanted = {position: name for position, name in enumerate(body.output) if node.wants(position)}
        opsets = {**node.scope.opsets, **opsets_of(body.opset_import)}
        function = OnnxFunction(function_block(body, list(wanted.values())), opsets, schema.defaults)
        results = dict(zip(wanted, self._call(function, node, None), strict=True))
        return [results.get(position) for position in range(len(body.output))]

    def _call(self, function: OnnxFunction, node: OnnxCall, prefix: str | None) -> list[Any]:
        formal = function.block.inputs
        if any(operand is not None for operand in node.operands[len(formal) :]):
            raise ModelError(f"it has {len(node.operands)} inputs, but takes at most {len(formal)}")
        given = dict.fromkeys(formal) | dict(zip(formal, node.operands, strict=False))
        scope = Scope(ChainMap(), function.opsets, {**function.defaults, **node.attributes}, node.subgraphs, prefix)
        return self.read_block(function.block, given, scope)
