"""What the program and the provider import in place of Pulumi's SDK, gRPC and protobuf, which are slow to load."""

import json
import sys
from types import GenericAlias, SimpleNamespace

from support.fake_pulumi.backend import SECRET, SIGNATURE, map_secrets


class RunError(Exception):
    pass


class Unread:
    """What is computed from outputs is only exported, and the fake keeps no exports."""

    def apply(self, _):
        return self

    __getitem__ = apply


class Output:
    """Steps run one at a time, so each output is a plain value that is known at once."""

    __class_getitem__ = classmethod(GenericAlias)

    @staticmethod
    def all(*_):
        return Unread()

    @staticmethod
    def secret(value):
        return {SIGNATURE: SECRET, "value": value}


class Message(SimpleNamespace):
    DIFF_NONE, DIFF_SOME = 1, 2
    id = ""


class Messages:
    """A module of generated classes."""

    def __getattr__(self, name):
        return Message


def install(update):
    """Each resource that the program declares, and each line that the provider logs, goes to what `update` returns."""

    class ComponentResource:
        def __init__(self, kind, name, props=None, opts=None):
            self.kind = kind

        def register_outputs(self, outputs):
            pass

    class CustomResource:
        def __init__(self, kind, name, props, opts):
            parent = getattr(opts, "parent", None)
            inputs = {key: value for key, value in props.items() if value is not None}
            resource = update().register(f"{parent.kind}${kind}" if parent else kind, name, inputs)
            vars(self).update(dict.fromkeys(props) | map_secrets(resource["outputs"], "value"), id=resource["id"])

    def config(project):
        def get(key):
            return update().config.get(f"{project}:{key}")

        return SimpleNamespace(get=get, get_object=get, get_bool=get)

    messages = Messages()
    modules = {
        "pulumi": SimpleNamespace(
            ComponentResource=ComponentResource,
            Config=config,
            CustomResource=CustomResource,
            Input=Output,
            Output=Output,
            ProviderResource=object,
            Resource=object,
            ResourceOptions=SimpleNamespace,
            RunError=RunError,
            export=lambda name, value: None,
            get_organization=lambda: "organization",
            get_project=lambda: "skystack",
            get_stack=lambda: update().stack.name,
        ),
        "pulumi.runtime.proto": SimpleNamespace(
            **dict.fromkeys(["plugin_pb2", "provider_pb2"], messages),
            engine_pb2=SimpleNamespace(
                INFO="info", WARNING="warning", LogRequest=Message, LogSeverity=SimpleNamespace(ValueType=str)
            ),
            engine_pb2_grpc=SimpleNamespace(EngineStub=lambda channel: SimpleNamespace(Log=update().log)),
            provider_pb2_grpc=messages,
        ),
        "grpc": SimpleNamespace(insecure_channel=lambda *_, **__: None, StatusCode=SimpleNamespace(UNKNOWN=2)),
        "google.protobuf": SimpleNamespace(
            json_format=SimpleNamespace(MessageToDict=lambda struct: json.loads(json.dumps(struct))),
            struct_pb2=SimpleNamespace(Struct=dict),
        ),
        "google.protobuf.empty_pb2": SimpleNamespace(Empty=Message),
    }
    sys.modules.update(modules)
