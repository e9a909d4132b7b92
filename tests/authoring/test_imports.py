"""What import-linter's layers leave unchecked: the modules within one package."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other():
    """Local imports count, and those for type checking. `CycleError` lists the modules."""
    graph = grimp.build_graph("divsearch", "divsearch_tasks", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
