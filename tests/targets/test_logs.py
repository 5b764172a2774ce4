"""Logs in the forms that ONNX Runtime prints, as people paste them. The lines were written for these tests."""

import functools
import textwrap

import numpy as np
import onnx
import pytest

import tensorglass as tg
from tensorglass.targets.coreml import CoreMlTarget
from tensorglass.targets.logs.checking import check_log
from tensorglass.targets.logs.reading import decode_log, parse_log
from tensorglass.targets.prediction import predict
from tensorglass.targets.preprocessing import build_view
from tensorglass.targets.source import open_source
from tensorglass.targets.target import Target


def line(message, where="helper.cc:83 IsInputSupported", level="W"):
    return f"2025-05-20 10:11:12.131415 [{level}:onnxruntime:, {where}] {message}\n"


def summary(partitions, nodes, accepted):
    message = (
        f"CoreMLExecutionProvider::GetCapability, number of partitions supported by CoreML: {partitions} "
        f"number of nodes in the graph: {nodes} number of nodes supported by CoreML: {accepted}"
    )
    return line(message, "coreml_execution_provider.cc:113 GetCapability")


def verdict(op, name, supported):
    message = f"Operator type: [{op}] index: [12] name: [{name}] supported: [{supported}]"
    return line(message, "helper.cc:119 GetSupportedNodes", "V")


def validation(outcome, op, name):
    message = f"Validation {outcome} for 1 nodes in OrtNodeUnit ({op}) :\n"
    message += f"\tOperator type: {op} Node name: {name} Node index: 0"
    return line(message, "qnn_execution_provider.cc:1713 LogNodeSupport", "V")


TOO_LARGE = line("CoreML does not support input dim > 16384. Input:embed.weight, shape: {151680,1}")
NODES = verdict("Gather", "embed", 0) + verdict("Relu", "mul", 1) + verdict("Tanh", "/block[0]/Tanh", 1)
LOG = TOO_LARGE + NODES + summary(1, 3, 2)
LONG = TOO_LARGE + NODES + summary(12, 794, 345) + line("Session successfully initialized.")


@functools.cache
def view():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 17]> g (int64[4] x) => (float[4,1] y) '
        '{ [embed] e = Gather("embed.weight", x) [mul] r = Relu(e) ["/block[0]/Tanh"] y = Tanh(r) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros((151_680, 1), np.float32), "embed.weight"))
    return build_view(open_source(model))


def check(text, target=None):
    target = target or CoreMlTarget(ort_version="1.22")
    prediction = predict(view(), target)
    return check_log(text, view(), prediction.accepted, sum(part.accepted for part in prediction.partitions), target)


def each_line(form):
    return "".join(form.format(text) for text in LONG.splitlines())


def test_what_is_read():
    (session,) = parse_log(LONG)
    assert (session.partitions, session.nodes, session.accepted) == (12, 794, 345)
    assert session.verdicts == {"embed": False, "mul": True, "/block[0]/Tanh": True}
    assert [(each.tensor, each.shape) for each in session.complaints] == [("embed.weight", "{151680,1}")]


@pytest.mark.parametrize(
    "form",
    [
        "\x1b[0;93m{}\x1b[m\n",
        "[0;93m{}[m\n",
        "\ufffd[0;93m{}\ufffd[m\n",
        "^[[1;31m{}^[[0m\n",
        "\\u001b[0;93m{}\\u001b[m\\n",
        "{}\r\n",
        "{}\r",
        "> {}\n",
        "    {}  \n\n",
        '2025-09-04T08:00:00Z  WARN ort{{id=""}}: ort::logging: {}\n',
    ],
)
def test_colours_prefixes_and_line_ends_change_nothing(form):
    assert parse_log(each_line(form)) == parse_log(LONG)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encodings(encoding):
    text = "café\n" + LONG
    assert decode_log(text.encode(encoding)) == text


def test_a_line_may_be_wrapped_anywhere():
    for width in range(30, 125):
        rows = LONG.splitlines()
        cut = "\n".join(row[start : start + width] for row in rows for start in range(0, len(row), width))
        filled = "\n".join(textwrap.fill(row, width, subsequent_indent="  ") for row in rows)
        assert parse_log(cut) == parse_log(filled) == parse_log(LONG), width


def test_a_number_on_the_next_line_is_not_part_of_the_count():
    assert parse_log(summary(1, 794, 3) + "5\n")[0].accepted == 3


def test_a_line_that_was_cut_short_does_not_take_the_verdict_of_the_next():
    cut = verdict("Gather", "embed", 0).partition("] supported")[0] + "\n"
    assert parse_log(cut + verdict("Relu", "mul", 1))[0].verdicts == {"mul": True}


def test_agreement():
    result = check(LOG)
    assert result.agrees
    assert "Logged: 2 of 3 nodes in 1 partition. Predicted: 2 of 3 nodes in 1 partition." in result.lines
    assert result.to_json()["warnings"] == ["'embed.weight' {151680,1} has a size over 16,384"]


def test_the_log_of_an_older_release_points_to_it():
    result = check(LOG, CoreMlTarget(ort_version="1.32"))
    text = "\n".join(result.lines)
    assert not result.agrees
    assert "2 in the log, 3 predicted" in text and "refuses Gather 'embed'" in text and "--ort-version 1.22" in text


def test_a_node_that_the_log_accepts_is_shown_with_our_reason():
    assert check(verdict("Gather", "embed", 1)).differences == [
        "The log accepts Gather 'embed', which is predicted refused: an input has a size over 16,384."
    ]


def test_the_session_is_chosen_by_the_model_and_not_by_agreement():
    other = verdict("Conv", "stem", 1) + summary(1, 3, 2)
    result = check(summary(0, 794, 0) + NODES + summary(2, 3, 2) + other)
    assert (result.sessions, result.differences) == (3, ["Partitions: 2 in the log, 1 predicted."])


@pytest.mark.parametrize("text", [summary(1, 794, 2), verdict("Conv", "stem", 1)])
def test_the_log_of_another_model_does_not_agree(text):
    assert "another model" in check(text).differences[0]


def test_the_qnn_summaries():
    counts = "Number of partitions supported by QNN EP: 2, number of nodes in the graph: 9, "
    counts += "number of nodes supported by QNN: 8"
    placed = line(" Node(s) placed on [QNNExecutionProvider]. Number of nodes: 2")
    sessions = parse_log(line(counts) + placed + line("Number of partitions supported by QNN EP: 0"))
    assert [(each.partitions, each.nodes, each.accepted) for each in sessions] == [(2, 9, 8), (0, None, None)]


def test_the_qnn_plug_in_prints_verdicts_and_no_summary():
    text = (
        validation("PASSED", "Gather", "embed") + validation("FAILED", "Relu", "mul") + "\tREASON : Cannot get shape\n"
    )
    text += line(" Node(s) placed on [QNNExecutionProvider]. Number of nodes: 2")
    text += line(" Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1")
    assert check(text, Target()).differences == [
        "Partitions: 2 in the log, 1 predicted.",
        "The log refuses Relu 'mul' (Cannot get shape), which is predicted accepted.",
    ]


@pytest.mark.parametrize(
    ("text", "message"), [("", "log_severity_level"), (validation("PASSED", "Relu", "mul"), "QNN.*--target")]
)
def test_a_log_that_says_nothing_about_the_target_is_refused(text, message):
    with pytest.raises(tg.Error, match=message):
        check(text)


@pytest.mark.parametrize(
    "text",
    [
        summary(1, 794, 2) + summary(1, 40, 2),
        verdict("Conv", "stem", 1) + summary(1, 3, 2) + summary(0, 900, 0),
        verdict("Conv", "embed", 0) + verdict("Add", "mul", 1) + summary(1, 3, 2),
        line("Node(s) placed on [CoreMLExecutionProvider]. Number of nodes: 1") * 2,
    ],
)
def test_when_no_model_of_a_log_fits_none_is_picked(text):
    result = check(text)
    assert not result.fits and not result.agrees and result.to_json()["partitions"] is None
    assert not any(word in "".join(result.lines) for word in ("best", "predicted", "Predicted"))


def test_a_model_that_fits_is_picked_over_one_with_more_of_its_names():
    result = check(NODES + summary(5, 900, 800) + summary(1, 3, 2))
    assert result.agrees and "number 2 fits" in result.lines[0] and "only its counts" in result.lines[-1]


def ddr(spill, read):
    figures = f"spill_bytes={spill}\nfill_bytes={spill}\nwrite_total_bytes=65536\nread_total_bytes={read}\n"
    return f"\n====== DDR bandwidth summary ======\n{figures}\nCompleted stage: Finalizing Graph Sequence (305 us)\n"


def objection(words, node):
    said = words, "QnnBackend_validateOpConfig failed 3110", f"Failed to validate op {node} with error 0xc26"
    return "".join(f"[ERROR] [Qnn ExecuTorch]:  <E> {text}\n\n" for text in said)


def support(*verdicts, label="[QNN Partitioner Op Support]:"):
    return "".join(f"{label} {text}\n" for text in verdicts)


def findings(model):
    return [(finding.problem, finding.op_types) for finding in model.findings]


def test_a_log_alone_is_explained_for_each_model():
    second = verdict("Gelu", "a", 0) + verdict("Gelu", "", 0) + verdict("Trilu", "c", 0) + verdict("Conv", "d", 1)
    first, second, third = tg.explain_log(
        (TOO_LARGE + summary(0, 1, 0) + second + summary(1, 4, 1) + summary(1, 9, 9)).encode()
    ).models
    assert [(each.partitions, each.nodes, each.accepted) for each in (first, second, third)] == [
        (0, 1, 0),
        (1, 4, 1),
        (1, 9, 9),
    ]
    assert first.findings[0].names == ("embed.weight {151680,1}",) and "1.23" in first.findings[0].remedy
    assert findings(second) == [
        ("NeuralNetwork, the default format, lacks the operator", {"Gelu": 2}),
        ("no release of the provider has the operator", {"Trilu": 1}),
    ]
    assert not third.findings


def test_mlprogram_is_not_advised_to_a_session_that_uses_it():
    (model,) = tg.explain_log(verdict("Erf", "a", 1) + verdict("Gelu", "b", 0)).models
    assert "ModelFormat" not in model.findings[0].remedy


def test_qnn_is_asked_twice_and_each_node_counts_once():
    refused = validation("FAILED", "Relu", "r") + "\tREASON : Cannot get shape\n"
    text = validation("PASSED", "Conv", "stem") + refused + validation("PASSED", "Transpose", "Transpose_token_0")
    text += validation("PASSED", "Conv", "stem_token_1") + refused + ddr(0, 99)
    (model,) = tg.explain_log(text + line(" Node(s) placed on [QNNExecutionProvider]. Number of nodes: 1")).models
    assert (model.partitions, model.nodes, model.accepted, model.ddr[0]["read_total_bytes"]) == (1, 2, 1, 99)
    assert findings(model) == [("a size is symbolic, or depends on data", {"Relu": 1})]


@pytest.mark.parametrize(
    "label", ["[QNN Partitioner Op Support]:", "INFO:executorch.backends.qualcomm:[QnnPartitioner]"]
)
def test_executorch(label):
    text = objection("[4294967295] has incorrect Rank 6.", "aten_view_copy_default_17")
    text += objection("[4294967295] has incorrect Value 68, expected >= 73.", "aten_bmm_default")
    verdicts = "aten.bmm.default | False", "aten.view_copy.default | False", "aten.view_copy.default | True"
    verdicts += "getitem | Forced Passed", "aten.add.Tensor | Skipped", "aten.index.Tensor | False"
    verdicts += "aten.median.dim | Skipped, this op can be supported, please", "aten.erf.default | No node visitor, un"
    text += (
        support(*verdicts, label=label) + ddr(0, 10) + ddr(2048, 20) + support("aten.relu.default | True", label=label)
    )
    first, second = tg.explain_log(text).models
    assert (first.nodes, first.accepted, len(first.ddr), second.nodes, second.findings) == (8, 2, 2, 1, ())
    assert findings(first) == [
        ("ExecuTorch has no builder for the operator", {"aten.median.dim": 1, "aten.erf.default": 1}),
        ("it needs HTP v73 or later, and the chip has v68", {"aten.bmm.default": 1}),
        ("the HTP does not take a tensor of 6 axes here", {"aten.view_copy.default": 1}),
        ("the export script skips it", {"aten.add.Tensor": 1}),
        ("QNN refuses it, and the log gives no reason", {"aten.index.Tensor": 1}),
        ("activations do not fit the chip's own memory, so each run writes 2,048 bytes of them to DDR", {}),
    ]
    with pytest.raises(tg.InputError, match="leave the model out"):
        check(text)


@pytest.mark.parametrize("form", ["{}\n", "# {}\r\n", "01-02 03:04:05.678 1234 I QnnDsp: {}\n"])
def test_a_ddr_summary_alone(form):
    (model,) = tg.explain_log("".join(map(form.format, ddr(7, 43294720).splitlines()))).models
    assert model.ddr == ({"spill_bytes": 7, "fill_bytes": 7, "write_total_bytes": 65536, "read_total_bytes": 43294720},)


@pytest.mark.parametrize(("log", "message"), [("nothing\n", "log_severity_level"), (None, "text or bytes")])
def test_what_is_no_log_is_refused(log, message):
    with pytest.raises(tg.InputError, match=message):
        tg.explain_log(log)
