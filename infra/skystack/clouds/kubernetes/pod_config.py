"""Checks a user's `pod_config`, and merges it into skystack's pod."""

from collections.abc import Iterator, Sequence
from typing import Any

from skystack.clouds import cluster_tags
from skystack.clouds.kubernetes.api import Json

MAIN = "node"
# The names by which a `pod_config` may mean that container. The last is SkyPilot's.
MAIN_NAMES = (None, MAIN, "ray-node")
# What tells the items of a list apart, where it is not `name`.
LIST_KEYS = {"volumeMounts": "mountPath", "ports": "containerPort"}
# The parts that skystack reads or adds to, and what each must be.
FIELD_TYPES = {
    "metadata": dict,
    "metadata.labels": dict,
    "metadata.annotations": dict,
    "spec": dict,
    "spec.containers": list,
    "spec.initContainers": list,
    "spec.tolerations": list,
    "spec.affinity": dict,
    "spec.affinity.nodeAffinity": dict,
    "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution": dict,
    "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms": list,
}
RESERVED = {
    "metadata.name": "skystack names the pod",
    "metadata.generateName": "skystack names the pod",
    "metadata.namespace": "give it as the task's zone, or as kubernetes.namespace in the config file",
    "spec.activeDeadlineSeconds": "give the task a ttl",
}
# Their keys are the user's own, and not fields.
FREE_MAPS = frozenset({
    "labels", "annotations", "nodeSelector", "matchLabels", "limits", "requests", "overhead", "options",
    "volumeAttributes",
})  # fmt: skip


def problems(layer: Json) -> Iterator[str]:
    """Yields what is wrong with a layer. Read only the first, since the later checks assume that the earlier passed.

    What Kubernetes would refuse is left to Kubernetes.
    """
    for path, kind in FIELD_TYPES.items():
        found = _at(layer, path)
        if found is not None and not isinstance(found, kind):
            yield f"{path} must be a {'map' if kind is dict else 'list'}"
        if isinstance(found, list) and not all(isinstance(item, dict) for item in found):
            yield f"each item of {path} must be a map"
    yield from (f"{key} cannot be set, only metadata and spec" for key in layer.keys() - {"metadata", "spec"})
    yield from (f"{path} cannot be set: {advice}" for path, advice in RESERVED.items() if _at(layer, path) is not None)
    # Pulumi's SDK would turn such a name into the real one, past every check here.
    yield from (
        f"{key} is not a field: Kubernetes writes its fields in camelCase" for key, _ in _fields(layer) if "_" in key
    )
    if _at(layer, "spec.restartPolicy") not in (None, "Never"):
        yield "spec.restartPolicy must be Never, or the pod could not end itself"
    for container in _at(layer, "spec.containers") or ():
        if container.get("name") in MAIN_NAMES and container.keys() & {"command", "args"}:
            yield "the node's container runs skystack's own command. Put yours in the task's run"
    for part in "labels", "annotations":
        keys = _at(layer, f"metadata.{part}") or ()
        yield from (f"the key {key} is reserved" for key in keys if key.startswith(cluster_tags.PREFIX))


def host_access(layer: Json) -> Iterator[str]:
    """Yields the settings that would let the pod out of its container."""
    for key, value in _fields(layer):
        if key in ("privileged", "hostNetwork", "hostPID", "hostIPC") and value:
            yield key
        elif key == "hostPort" and value:
            yield f"hostPort {value}"
        elif key == "hostPath" and value:
            yield f"hostPath {_at(value, 'path')}"
        elif key == "capabilities" and isinstance(added := _at(value, "add"), list):
            yield from (f"capability {name}" for name in added)


def is_privileged(container: Json) -> bool:
    return _at(container, "securityContext.privileged") is True


def may_mount(layers: Sequence[Json]) -> bool:
    """Whether these give the node's container the right to mount. A device plugin may supply /dev/fuse."""
    pod: Json = {"spec": {"containers": [{"name": MAIN}]}}
    for layer in layers:
        pod = merge(pod, layer)
    main = pod["spec"]["containers"][0]
    return is_privileged(main) or "SYS_ADMIN" in str(_at(main, "securityContext.capabilities.add"))


def merge(pod: Json, layer: Json) -> Json:
    if containers := _at(layer, "spec.containers"):
        named = [item | {"name": MAIN} if item.get("name") in MAIN_NAMES else item for item in containers]
        layer = layer | {"spec": layer["spec"] | {"containers": named}}
    merged: Json = _merged(pod, layer, "")
    return merged


def _merged(below: Any, above: Any, field: str) -> Any:
    if isinstance(above, dict):
        below = below if isinstance(below, dict) else {}
        return below | {key: _merged(below.get(key), item, key) for key, item in above.items() if item is not None}
    if not (isinstance(below, list) and isinstance(above, list)) or field in ("command", "args"):
        return above
    items, key = list(below), LIST_KEYS.get(field, "name")
    for item in above:
        identities = [other.get(key) if isinstance(other, dict) else None for other in items]
        if isinstance(item, dict) and item.get(key) and item[key] in identities:
            place = identities.index(item[key])
            # A variable or a volume has one source, so two cannot be mixed.
            items[place] = _merged(items[place], item, "") if field.endswith("ontainers") else item
        elif item not in items:
            items.append(item)
    return items


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields every field and its value, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _fields(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield key, item
            if key not in FREE_MAPS:
                yield from _fields(item)


def _at(layer: Any, path: str) -> Any:
    for key in path.split("."):
        layer = layer.get(key) if isinstance(layer, dict) else None
    return layer
