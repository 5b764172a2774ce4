"""The settings of a session and of a run. Most tune ONNX Runtime's own machinery, and are only remembered."""

from __future__ import annotations

import copy
import enum
import operator
import os
import warnings
from dataclasses import dataclass, field, fields
from typing import Any

from tensorglass.api import config_entries
from tensorglass.api.exceptions import Fail, Incomplete, also
from tensorglass.errors import InputError, UnsupportedError


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions(Incomplete):
    """`intra_op_num_threads`, profiling and the overrides of free dimensions take effect."""

    intra_op_num_threads: int = 0
    """0 or less is the physical performance cores that the process may use."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """The pickle of an earlier release has fewer fields."""
        SessionOptions.__init__(self, **state[1])

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.sizes_by_denotation[denotation.lower()] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        _require_texts(key, value)
        if complaint := config_entries.complaint(key, value):
            warnings.warn(complaint, stacklevel=2)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def register_custom_ops_library(self, path: str) -> None:
        raise also(UnsupportedError(f"{path}: libraries of custom operators work only with ONNX Runtime"), Fail)


@dataclass(slots=True)
class RunOptions(Incomplete):
    terminate: bool = False
    """Refuses the runs that have not begun."""
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _require_texts(key, value)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def set_default_logger_severity(severity: int) -> None:
    """There is no log to quieten: warnings go through Python's `warnings`."""
    if severity not in range(5):
        raise InputError(f"a severity is from 0 (verbose) to 4 (fatal), not {severity!r}")


def checked_copy(given: object) -> SessionOptions:
    """Of our options or of ONNX Runtime's own, whose entries and overrides of sizes can't be read."""
    options = SessionOptions()
    if given is None:
        return options
    if not (isinstance(given, SessionOptions) or hasattr(given, "add_session_config_entry")):
        raise also(InputError(f"sess_options must be a SessionOptions, not {type(given).__name__}"), TypeError)
    for name in (each.name for each in fields(options)):
        default = getattr(options, name)
        value = getattr(given, name, default)
        try:
            setattr(options, name, _like(default, value))
        except (TypeError, ValueError):
            message = f"the option {name} must be of the type {type(default).__name__}, so it can't be {value!r}"
            raise also(InputError(message), TypeError) from None
    return options


def _like(default: Any, value: Any) -> Any:
    if isinstance(default, bool) and not isinstance(value, str):
        return bool(value)
    if isinstance(default, int):
        return type(default)(operator.index(value))
    return os.fspath(value) if isinstance(default, str) else copy.copy(value)


def _require_texts(key: object, value: object) -> None:
    if not (isinstance(key, str) and isinstance(value, str)):
        raise also(InputError(f"a configuration entry's key and value are text, not {key!r} and {value!r}"), TypeError)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise also(InputError(f"the configuration entry {key!r} has not been set"), RuntimeError)
    return entries[key]
