import graphlib

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("skystack", "skystack_agent", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # It raises CycleError, which names the circle.
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(graph.modules)
