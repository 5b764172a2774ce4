"""The C header of an object file. It is valid as C99 and as C++."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tensorglass.backends.cpu.aot.records import Result
from tensorglass.ir.dtypes import DType
from tensorglass.ir.signature import TensorSpec

_C_TYPES = {DType.BOOL: "uint8_t, 0 or 1", DType.F32: "float", DType.F64: "double"}

BANNER = "/* Written by tensorglass"

_TEMPLATE = """\
{banner}, for {machine}. {link_advice} */
#ifndef {P}_H
#define {P}_H

#include <stddef.h>
#include <stdint.h>

#ifdef _MSC_VER
#pragma comment(lib, "legacy_stdio_definitions") /* for snprintf */
#endif

#ifdef __cplusplus
extern "C" {{
#endif

/* The positions of the inputs. */
enum {{
{inputs}    {P}_INPUTS
}};

/* The positions of the outputs. A size that starts with ? depends on the data. */
enum {{
{outputs}    {P}_OUTPUTS
}};

/* What the functions return. */
enum {{ {results} }};

enum {{ {P}_MAX_RANK = {max_rank} }};

/* Dense and row-major. */
typedef struct {p}_tensor {{
    const void *data;
    size_t bytes;
    size_t rank;
    int64_t shape[{P}_MAX_RANK];
}} {p}_tensor;

/* One serves one call at a time, so create one for each thread that calls. They share the weights. */
typedef struct {p}_model {p}_model;

/* Maps the weights file, whose path is UTF-8, and starts the workers.
   `threads` counts the caller; 0 stands for {threads}.
   Even on failure there is a *model, to read the error from and to destroy. */
int {p}_create({p}_model **model, const char *weights_path, int threads);

/* The same, from the file's contents. They are not copied and must outlive the model. Align them to 64 for speed. */
int {p}_create_from_memory({p}_model **model, const void *weights, size_t bytes, int threads);

/* Fills in the outputs. Their data belongs to the model, and lasts until the second run after this one starts,
   so it can be the next run's input. */
int {p}_run({p}_model *model, const {p}_tensor *inputs, {p}_tensor *outputs);

/* From the inputs' ranks and shapes alone, fills in all of the outputs but their data.
   Where the data decides a size, that is -1, and `bytes` is 0. */
int {p}_output_shapes({p}_model *model, const {p}_tensor *inputs, {p}_tensor *outputs);

/* Why the last call failed, or an empty string. */
const char *{p}_error(const {p}_model *model);

/* Joins the workers and frees everything. The model may be null. */
void {p}_destroy({p}_model *model);

#ifdef __cplusplus
}}
#endif

#endif
"""


def identifier(text: str) -> str:
    return re.sub("[^A-Za-z0-9]+", "_", text).strip("_")


def write_header(
    prefix: str,
    machine: str,
    link_advice: str,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    states: Mapping[str, str],
    max_rank: int,
    threads: int | None,
) -> str:
    """`states` has, for each input that is a state buffer, the output that holds its next value."""
    upper = prefix.upper()
    notes = {
        name: f"; state: give null data at first, then the last output {_inert(updated)}"
        for name, updated in states.items()
    }
    return _TEMPLATE.format(
        banner=BANNER,
        p=prefix,
        P=upper,
        machine=_inert(machine),
        link_advice=link_advice,
        inputs=_enumerators(f"{upper}_IN", inputs, notes),
        outputs=_enumerators(f"{upper}_OUT", outputs, {}),
        results=", ".join(f"{upper}_{result.name}" for result in Result),
        max_rank=max_rank,
        threads=threads or "the physical cores that the process may use",
    )


def _enumerators(prefix: str, specs: Sequence[TensorSpec], notes: Mapping[str, str]) -> str:
    lines: dict[str, str] = {}
    for position, spec in enumerate(specs):
        name = f"{prefix}_{identifier(spec.name)[:80].upper() or position}"
        while name in lines:
            name += f"_{position}"
        comment = f"{_inert(spec.name)}: {_inert(spec.describe())}, as {_c_type(spec.element)}"
        lines[name] = f"    {name}, /* {comment}{notes.get(spec.name, '')} */\n"
    return "".join(lines.values())


def _c_type(dtype: DType) -> str:
    if dtype.is_integer and dtype.bits >= 8:
        return f"{dtype}_t"
    return _C_TYPES.get(dtype) or f"uint{8 * dtype.itemsize}_t holding each element's bits"


def _inert(text: str) -> str:
    """Nothing that could end or open a comment, or make a trigraph or a line's continuation."""
    safe = re.sub(r"[^A-Za-z0-9 _.,:+\-/\[\]()?]", "_", text.replace("*", " x "))
    return re.sub(r"\?+", "?", safe)[:400]
