"""The rule on imports that import-linter can't state. Its contracts, in pyproject.toml, have the others."""

import graphlib

import grimp


def test_no_modules_import_each_other_at_run_time():
    """Imports inside functions count, and so does a cycle through a package's `__init__.py`."""
    graph = grimp.build_graph("tensorglass", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the modules
