"""Cuts a failing graph down, from both ends, to one that fails in the same way."""

from contextlib import suppress

from support.random_graphs.draft import Case, declare, pruned

from fuzz.judge import inner_values, judge, with_outputs


def failure(case, target):
    try:
        judge(case, target)
    except Exception as error:
        return error
    return None


def shrink(case, target):
    def kind(error):
        return type(error), str(error)[:10]

    wanted = kind(failure(case, target))
    while smaller := next((other for other in _smaller(case) if kind(failure(other, target)) == wanted), None):
        case = smaller
    return case


def _smaller(case):
    model, graph = case.model, case.model.graph
    outputs = [value.name for value in graph.output]
    inner = [[name] for node in graph.node for name in node.output if [name] != outputs]
    for names in inner + [[name for name in outputs if name != dropped] for dropped in outputs if len(outputs) > 2]:
        other = pruned(Case(with_outputs(model, names), case.runs))
        if len(other.model.graph.node) + len(names) < len(graph.node) + len(outputs):
            yield other
    values = []
    with suppress(Exception):  # the interpreter may be what fails
        values = [inner_values(model, feeds) for feeds in case.runs]
    for position, node in reversed(list(enumerate(graph.node))):
        if values and set(outputs).isdisjoint(node.output):
            fed = with_outputs(model, outputs)
            del fed.graph.node[position]
            for name in node.output:
                shape = zip(*(run[name].shape for run in values), strict=True)
                fed.graph.input.append(declare(name, values[0][name].dtype, shape))
            yield pruned(Case(fed, [feeds | run for feeds, run in zip(case.runs, values, strict=True)]))
