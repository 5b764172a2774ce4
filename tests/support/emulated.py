"""Runs a schedule for Arm under qemu, as an object file in a C program."""

import tempfile
from unittest import mock

import numpy as np
from onnx import helper

from support import c_programs
from support.onnx_models import make_model
from tensorglass.engine import object_plans as plans

_STAND_IN = make_model([helper.make_node("Identity", ["x"], ["y"])], {"x": np.zeros(1, np.float32)})


class EmulatedProgram:
    def __init__(self, plan, cpu, threads):
        self._folder, self._names, self._threads = tempfile.TemporaryDirectory(), list(plan.inputs), threads
        # A graph of the IR is not a source, so its schedule takes the place of a model's.
        with mock.patch.object(plans, "schedules", return_value=[plan]):
            self._program = c_programs.CProgram(_STAND_IN, self._folder.name, cpu)

    def run(self, arrays):
        return list(self._program.run(dict(zip(self._names, arrays, strict=True)), self._threads).values())

    def __del__(self):
        self._folder.cleanup()
