from tensorglass.backends.cpu.backend import measure_limits as measure_limits
