"""All that differs between operating systems. Other code calls `system`, and never asks which one that is."""

import sys

from tensorglass.systems.interface import System

system: System
if sys.platform == "win32":
    from tensorglass.systems.windows import Windows

    system = Windows()
elif sys.platform == "darwin":
    from tensorglass.systems.macos import MacOS

    system = MacOS()
elif sys.platform == "linux":
    from tensorglass.systems.linux import Linux

    system = Linux()
else:
    from tensorglass.systems.posix import Posix

    system = Posix()
