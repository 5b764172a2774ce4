"""Describes what Python programs may rely on. Nothing is known by its private name, so code may move freely."""

import ast
import builtins
import dataclasses
import enum
import functools
import importlib
import inspect
import sys
import textwrap
from collections import defaultdict

# Public modules. Those that have no `__all__` come with their public names.
MODULES = {
    "tensorglass": None,
    "tensorglass.bench": None,
    "tensorglass.backend": "prepare run_model run_node supports_device",
    "tensorglass.targets.target": "Assignment Provider ProviderError Rejection Traffic",
}
# Users get every other class from a function, so its constructor is private.
CONSTRUCTED = """Assignment ImageOptions InferenceSession Lens Provider Rejection Rule RunOptions SessionOptions Target
    TextModel Traffic"""
# Of the compiler's own objects that reach a user's code, only the members that the manual lists are public.
DOCUMENTED = {
    "tensorglass.Lens.look(stage)": "name description layers nodes samples outputs expected graph",
    "tensorglass.Lens.look(stage).layers": "name op_type source",
    "tensorglass.Lens.look(stage).nodes": "op label type details kind inputs layers",
    "tensorglass.Lens.look(stage).samples": "feeds label",
    "tensorglass.Lens.look(found)": "fact column table chart",
    "tensorglass.Rule.rejects": "op_type domain opset attributes inputs outputs reads writes constant",
    "tensorglass.Rule.rejects.reads": "dtype shape rank is_static is_constant value producer consumers",
    "tensorglass.Target.units()": "main nodes kind",
    "tensorglass.Placement.log.session": "",
    "tensorglass.TensorSpec.element": "",
}
# This default is the newest opset, whichever that is.
MOVING_DEFAULTS = {("tensorglass.backend.run_node", "opset_version")}
PROTOCOLS = {"__call__", "__getitem__", "__iter__", "__len__", "__next__", "_repr_html_"}


def describe_python():
    public = {}
    for path, listed in MODULES.items():
        module = importlib.import_module(path)
        names = listed.split() if listed else module.__all__
        public[path] = {name: getattr(module, name) for name in names if hasattr(module, name)}
    return Describer(public, CONSTRUCTED.split()).surface


class Describer:
    """A class that has no public name is described under each route to it, such as `Verification.culprit`."""

    def __init__(self, modules, constructed):
        self.surface = defaultdict(dict)
        items = {f"{path}.{name}": item for path, names in modules.items() for name, item in names.items()}
        self._packages = {path.partition(".")[0] for path in modules}
        self._named = {item: route for route, item in reversed(items.items()) if inspect.isclass(item)}
        for path, names in modules.items():
            self.surface["members"][path] = sorted(names)
        for route, item in items.items():
            if inspect.isfunction(item):
                self._function(route, item, ())
            elif inspect.isclass(item):
                self._class(route, item, ())
                if route.rpartition(".")[2] in constructed:
                    self._constructor(route, item)

    def _function(self, route, function, outer):
        self.surface["signatures"][route] = parameters(function, route)
        function = inspect.unwrap(function)
        for name, annotation in function.__annotations__.items():
            inner = f"{route}({'' if name == 'return' else name})"
            if name == "return" or inner in DOCUMENTED:
                self._follow(inner, annotation, function, outer)

    def _constructor(self, route, cls):
        self.surface["signatures"][route] = parameters(cls, route)
        settings = [(name, getattr(cls, name, None)) for name in sorted(members(cls))]
        values = [f"{name}={value!r}" for name, value in settings if isinstance(value, str | float | int)]
        if values and not dataclasses.is_dataclass(cls):
            self.surface["values"][route] = values

    def _class(self, route, cls, outer):
        if issubclass(cls, BaseException):
            bases = [base for base in cls.__mro__[1:] if base in self._named or not self._is_ours(base)]
            self.surface["bases"][route] = [self._named.get(base, base.__name__) for base in bases[:-2]]
            return
        if issubclass(cls, enum.Enum):
            self.surface["values"][route] = [f"{name}={item.value!r}" for name, item in cls.__members__.items()]
            return
        if issubclass(cls, tuple) and route not in DOCUMENTED:
            self.surface["tuples"][route] = list(cls._fields)
        bases = [base for base in cls.__mro__ if self._is_ours(base) or base.__module__ == "collections.abc"]
        owners = {name: base for base in reversed(bases) for name in members(base)}
        names = set(DOCUMENTED[route].split()) & set(owners) if route in DOCUMENTED else owners
        listed = self.surface["members"][route] = []
        for name in sorted(names):
            member, owner = getattr(cls, name, None), owners[name]
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            listed.append(f"{name}()" if is_method else name)
            if is_method:
                self._function(f"{route}.{name}", member, (*outer, cls))
            elif route not in DOCUMENTED or f"{route}.{name}" in DOCUMENTED:
                getter = getattr(member, "fget", None) or getattr(member, "func", None)
                annotation = (
                    getter.__annotations__.get("return") if getter else inspect.get_annotations(owner).get(name)
                )
                self._follow(f"{route}.{name}", annotation, owner, (*outer, cls))

    def _follow(self, route, annotation, owner, outer):
        text = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(text, str) and DOCUMENTED.get(route) != "":
            for node in ast.walk(ast.parse(text)):
                item = resolve(node, sys.modules[owner.__module__])
                if inspect.isclass(item) and self._is_ours(item) and item not in (*self._named, *outer):
                    self._class(route, item, outer)

    def _is_ours(self, cls):
        return cls.__module__.partition(".")[0] in self._packages


def parameters(function, route=""):
    """As they would be written in a `def`, without annotations."""
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if not parameter.name.startswith("_"):
            default = ... if (route, parameter.name) in MOVING_DEFAULTS else parameter.default
            default = default if default is parameter.empty else Spelling(default)
            written.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(written))


class Spelling:
    """A default as an expression that is the same in every process."""

    def __init__(self, value):
        self.value = value

    def __repr__(self):
        if isinstance(self.value, enum.Enum):
            return self.value.name
        return "..." if self.value is ... or repr(self.value).startswith("<") else repr(self.value)


@functools.cache
def members(cls):
    """Its own public fields, properties and methods, and the attributes that `__init__` assigns."""
    names = {*vars(cls), *inspect.get_annotations(cls)}
    if inspect.isfunction(vars(cls).get("__init__")) and not dataclasses.is_dataclass(cls):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls.__init__)))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    return {name for name in names if not name.startswith("_") or name in PROTOCOLS}


def resolve(node, module):
    """What a name in an annotation stands for, even one that its module imports only for type checkers."""
    if isinstance(node, ast.Attribute):
        return getattr(resolve(node.value, module), node.attr, None)
    if not isinstance(node, ast.Name) or hasattr(builtins, node.id):
        return None
    if hasattr(module, node.id):
        return getattr(module, node.id)
    for line in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(line, ast.ImportFrom) and line.module.startswith("tensorglass"):
            for alias in line.names:
                if (alias.asname or alias.name) == node.id:
                    return getattr(__import__(line.module, fromlist=[alias.name]), alias.name)
    return None
