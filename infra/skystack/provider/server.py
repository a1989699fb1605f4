"""The gRPC server that Pulumi talks to. It hands each call to the resource type's handler."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

# On macOS, gRPC's fork handlers can hang or kill the programs that a handler starts. It reads this when imported.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc
from google.protobuf.empty_pb2 import Empty
from pulumi.runtime.proto import engine_pb2_grpc, plugin_pb2, provider_pb2, provider_pb2_grpc

from skystack.clouds import registry
from skystack.clouds.handler import Change, Handler
from skystack.clusters import index
from skystack.engine import events, prompts, pulumi_cloud
from skystack.engine.backend import ORGANIZATION, Backend
from skystack.engine.command import Pulumi
from skystack.errors import SkystackError
from skystack.provider import properties
from skystack.provider.buckets import Buckets
from skystack.provider.claim import Claim
from skystack.provider.engine_log import EngineLog
from skystack.provider.guard import Guard
from skystack.provider.job import Job
from skystack.provider.keypair import KeyPair
from skystack.provider.runtime import Runtime
from skystack.system.reporting import SILENT

OWN: dict[str, Handler] = {type(one).__name__: one for one in (Claim(), Guard(), KeyPair(), Runtime(), Job())}
OWN["Buckets"] = Buckets()


def _handler(urn: str) -> Handler:
    _, module, name = urn.split("::")[2].rpartition("$")[2].split(":")
    handlers = OWN if module == "index" else registry.load(module).handlers()
    if name not in handlers:
        raise SkystackError(f"This skystack has no resource {module}:{name}. Upgrade skystack.", is_final=True)
    return handlers[name]


@cache
def _learn_organization(stack: str) -> None:
    """Makes the handlers' backend that of the stack, which plain `pulumi` may have taken from any organisation."""
    backend = Backend.configured()
    if backend.is_pulumi_cloud and ORGANIZATION not in os.environ:
        found = pulumi_cloud.organization_of_update(stack, Pulumi(backend, SILENT), backend)
        # Where that is in doubt, the index may know. An empty value leaves it to the default organisation.
        known = index.get(stack)
        os.environ[ORGANIZATION] = found or (Backend(known.backend).organization if known else "")


class Provider(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, engine_address: str) -> None:
        channel = grpc.insecure_channel(engine_address, options=[("grpc.enable_http_proxy", 0)])
        self._engine = engine_pb2_grpc.EngineStub(channel)
        self._checked: set[str] = set()

    @contextmanager
    def _serving(self, urn: str, context: Any, *, with_code: bool = False) -> Iterator[tuple[Handler, EngineLog]]:
        log = EngineLog(self._engine, urn)
        try:
            try:
                _learn_organization(urn.split("::")[0].removeprefix("urn:pulumi:"))
                yield _handler(urn), log
            finally:
                log.flush()
        except Exception as error:
            is_expected = isinstance(error, SkystackError | OSError)
            message = str(error) if is_expected else f"{type(error).__name__}: {error}"
            if os.environ.get("SKYSTACK_DEBUG"):
                message += "\n" + traceback.format_exc()
            if with_code:
                message += events.code_line(error)
            context.abort(grpc.StatusCode.UNKNOWN, events.escape(message[-4000:]))

    def GetPluginInfo(self, request: Empty, context: Any) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo()

    def Configure(self, request: provider_pb2.ConfigureRequest, context: Any) -> provider_pb2.ConfigureResponse:
        return provider_pb2.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    def CheckConfig(self, request: provider_pb2.CheckRequest, context: Any) -> provider_pb2.CheckResponse:
        # The stack's `skystack:` keys are the program's. The provider has no settings, so it never changes.
        return provider_pb2.CheckResponse(inputs=properties.write({}, ()))

    def DiffConfig(self, request: provider_pb2.DiffRequest, context: Any) -> provider_pb2.DiffResponse:
        return provider_pb2.DiffResponse(changes=provider_pb2.DiffResponse.DIFF_NONE)

    def Cancel(self, request: Empty, context: Any) -> Empty:
        return Empty()

    def Check(self, request: provider_pb2.CheckRequest, context: Any) -> provider_pb2.CheckResponse:
        self._checked.add(request.urn)
        return provider_pb2.CheckResponse(inputs=request.news)

    def Diff(self, request: provider_pb2.DiffRequest, context: Any) -> provider_pb2.DiffResponse:
        with self._serving(request.urn, context) as (handler, log):
            try:
                change = handler.diff(properties.read(request.olds), properties.read(request.news), log)
            except SkystackError:
                # A refresh asks for a diff too, of the old inputs and without a check. It has nothing to refuse.
                if request.urn in self._checked:
                    raise
                change = Change()
        kinds = provider_pb2.DiffResponse
        return provider_pb2.DiffResponse(
            changes=kinds.DIFF_SOME if change.fields else kinds.DIFF_NONE,
            diffs=change.fields,
            replaces=change.fields if change.replaces else [],
            deleteBeforeReplace=change.replaces,
        )

    def Create(self, request: provider_pb2.CreateRequest, context: Any) -> provider_pb2.CreateResponse:
        if request.preview:
            return provider_pb2.CreateResponse(properties=request.properties)
        with self._serving(request.urn, context, with_code=True) as (handler, log):
            resource_id, state = handler.create(properties.read(request.properties), log)
        return provider_pb2.CreateResponse(id=resource_id, properties=properties.write(state, handler.secret_outputs))

    def Read(self, request: provider_pb2.ReadRequest, context: Any) -> provider_pb2.ReadResponse:
        with self._serving(request.urn, context) as (handler, log):
            state = handler.read(request.id, properties.read(request.properties), log)
        if state is None:
            return provider_pb2.ReadResponse()
        written = properties.write(state, handler.secret_outputs)
        return provider_pb2.ReadResponse(id=request.id, properties=written, inputs=request.inputs)

    def Update(self, request: provider_pb2.UpdateRequest, context: Any) -> provider_pb2.UpdateResponse:
        with self._serving(request.urn, context, with_code=True) as (handler, log):
            state = properties.read(request.olds)
            if request.preview:
                state = {key: state[key] for key in handler.stable_outputs}
            else:
                state = handler.update(request.id, state, properties.read(request.news), log)
        return provider_pb2.UpdateResponse(properties=properties.write(state, handler.secret_outputs))

    def Delete(self, request: provider_pb2.DeleteRequest, context: Any) -> Empty:
        with self._serving(request.urn, context, with_code=True) as (handler, log):
            handler.delete(request.id, properties.read(request.properties), log)
        return Empty()


def main() -> None:
    addresses = [word for word in sys.argv[1:] if word.rpartition(":")[2].isdigit() and ":" in word]
    if not addresses:
        sys.exit("This is a Pulumi plugin, which Pulumi starts by itself.")
    engine_pid = os.getppid()
    # The engine closes a plugin with SIGINT, and waits for it. A terminal's Ctrl-C does not reach this process group.
    signal.signal(signal.SIGINT, lambda *_: os._exit(0))
    prompts.forbid()
    server = grpc.server(ThreadPoolExecutor(32))
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Provider(addresses[-1]), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(port, flush=True)
    # A killed engine leaves its plugins running, and this one would go on changing the cluster.
    while os.getppid() == engine_pid:
        time.sleep(0.1)
    os._exit(1)
