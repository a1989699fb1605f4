"""Pulumi's generated gRPC modules, without the rest of its SDK, whose import would be a third of the plugin's start."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from typing import TYPE_CHECKING

__all__ = ["engine_pb2", "engine_pb2_grpc", "plugin_pb2", "provider_pb2", "provider_pb2_grpc"]

if TYPE_CHECKING or "pulumi" in sys.modules:
    from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, plugin_pb2, provider_pb2, provider_pb2_grpc
else:
    # They import only each other, so their folder can be a package of its own.
    _spec = importlib.machinery.ModuleSpec("pulumi_protocol", None, is_package=True)
    _folder = os.path.dirname(importlib.util.find_spec("pulumi").origin)
    _spec.submodule_search_locations.append(os.path.join(_folder, "runtime", "proto"))
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    globals().update({name: importlib.import_module(f"{_spec.name}.{name}") for name in __all__})
