"""`up`, `refresh` and `destroy`: the program's resources against the state, a step at a time."""

import json
import os
import runpy
import signal
import threading
import traceback
from types import SimpleNamespace

import yaml

from support.fake_pulumi import modules
from support.fake_pulumi.backend import PulumiError, map_secrets

PENDING = {"create": "creating", "update": "updating", "delete": "deleting"}


class StepFailed(BaseException):
    """Passes through the program uncaught, since the real SDK raises no step's failure where it is declared."""


def _abort(code, message):
    raise StepFailed(message)


class Update:
    current = None

    def __init__(self, stack):
        self.stack, self._deployment = stack, stack.load()
        self._resources = self._deployment.setdefault("resources", [])
        # Those that the program has declared come first. The rest are deleted when it has ended.
        self._declared = 0
        self._is_cancelled = self._has_succeeded = False
        # What a step starts must not hold this pipe open.
        self._events = open(os.dup(1), "w")  # noqa: SIM115
        os.dup2(2, 1)
        Update.current = self

    def run(self, command, flags):
        """As with Pulumi, the first interrupt lets the running step end, and the second abandons it."""
        signal.signal(signal.SIGINT, self._interrupt)
        self._emit(preludeEvent={})
        thread = threading.Thread(target=self._run_steps, args=(command, flags), daemon=True)
        thread.start()
        thread.join()
        if not self._has_succeeded:
            raise PulumiError("update failed")

    def _interrupt(self, *_):
        if self._is_cancelled:
            raise PulumiError("update canceled")
        self._is_cancelled = True

    def _run_steps(self, command, flags):
        pending = [] if "--clear-pending-creates" in flags else self._deployment.get("pending_operations", [])
        self._deployment["pending_operations"] = [step for step in pending if step["type"] == "creating"]
        try:
            from skystack.provider.server import Provider

            self._provider = Provider("")
            if command == "refresh":
                self._refresh()
            else:
                if command == "up":
                    self._run_program()
                for resource in reversed(self._resources[self._declared :]):
                    self._delete(resource)
            self._save()
            self._has_succeeded = True
        except (StepFailed, modules.RunError) as error:
            self.log(SimpleNamespace(severity="error", message=str(error)))
        except Exception:
            self.log(SimpleNamespace(severity="error", message=traceback.format_exc()))

    def _run_program(self):
        with open(f"stacks/Pulumi.{self.stack.name}.yaml") as file:
            self.config = yaml.load(file, yaml.CSafeLoader)["config"]
        root = self._new("pulumi:pulumi:Stack", f"skystack-{self.stack.name}")
        if not self._resources:
            self._resources.append(root)
            self._save()
        self._declared = 1
        runpy.run_path("infra/__main__.py")

    def _new(self, kind, name):
        return {"urn": f"urn:pulumi:{self.stack.name}::skystack::{kind}::{name}", "type": kind.rpartition("$")[2]}

    def register(self, kind, name, inputs):
        """Creates, updates or replaces the resource as its provider says, and returns its state."""
        new = self._new(kind, name) | {"custom": True}
        old = next((resource for resource in self._resources if resource["urn"] == new["urn"]), None)
        self._call("Check", new, news=inputs)
        diff = old and self._call("Diff", old, olds=old["outputs"], news=inputs)
        if old and diff.replaces:
            self._delete(old)
            old = None
        if not old:
            created = self._step("create", new, properties=inputs)
            new |= {"id": created.id, "outputs": created.properties}
        elif diff.diffs:
            new = old | {"outputs": self._step("update", old, olds=old["outputs"], news=inputs).properties}
        else:
            new = old
        if old:
            self._resources.remove(old)
        self._resources.insert(self._declared, new)
        self._declared += 1
        self._save()
        return new

    def _refresh(self):
        for resource in [resource for resource in self._resources if resource.get("custom")]:
            if (found := self._call("Read", resource, properties=resource["outputs"], inputs={})).id:
                resource["outputs"] = found.properties
            else:
                self._resources.remove(resource)

    def _delete(self, resource):
        if resource.get("custom"):
            self._step("delete", resource, properties=resource["outputs"])
        self._resources.remove(resource)
        self._save()

    def _step(self, operation, resource, **fields):
        """The state notes a step while it runs, so that a kill leaves it pending."""
        if self._is_cancelled:
            raise StepFailed("update canceled")
        step = {"metadata": {"op": operation, "urn": resource["urn"], "type": resource["type"]}}
        self._deployment["pending_operations"].append({"type": PENDING[operation], "resource": resource})
        self._save()
        self._emit(resourcePreEvent=step)
        try:
            response = self._call(operation.title(), resource, preview=False, **fields)
        except StepFailed:
            self._deployment["pending_operations"].pop()
            self._save()
            self._emit(resOpFailedEvent=step)
            raise
        self._deployment["pending_operations"].pop()
        self._emit(resOutputsEvent=step)
        return response

    def _call(self, method, resource, **fields):
        request = SimpleNamespace(urn=resource["urn"], id=resource.get("id"), **map_secrets(fields, "value"))
        return getattr(self._provider, method)(request, SimpleNamespace(abort=_abort))

    def _save(self):
        self._deployment["secrets_providers"] = {"type": "passphrase", "state": {"salt": "v1:none"}}
        self.stack.save(map_secrets(self._deployment, "ciphertext"))

    def log(self, request):
        self._emit(diagnosticEvent={"severity": request.severity, "message": request.message + "\n"})

    def _emit(self, **event):
        self._events.write(json.dumps(event) + "\n")
        self._events.flush()


modules.install(lambda: Update.current)
