"""What the backend holds, read without the engine wherever its files can be."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from skystack.clouds.machines import Machines
from skystack.compiler.codec import decode
from skystack.compiler.spec import FORMAT, ClusterSpec, Hashes, JobSpec, RuntimeSpec
from skystack.engine import stores
from skystack.engine.backend import STACKS, Backend
from skystack.engine.stack import Stack, stack_names
from skystack.engine.state import State
from skystack.errors import SkystackError
from skystack.system.reporting import SILENT, Reporter
from skystack.task.model import Autostop

READERS = 8


def states(backend: Backend, only: Collection[str], reporter: Reporter) -> dict[str, State | SkystackError]:
    """Of every stack, or of `only` if any are named."""
    store = stores.of(backend)
    # A backend in Pulumi's old layout has no such file, and keeps its stacks elsewhere.
    if store and not backend.is_own and store.read(".pulumi/meta.yaml") is None:
        store = None
    names = [
        name for name in (stores.stacks(store) if store else stack_names(backend, reporter)) if name in only or not only
    ]

    def read(name: str) -> State | SkystackError | None:
        try:
            file = f"{STACKS}/{name}.json"
            found = State.of_checkpoint(store.read(file) or store.read(file + ".gz")) if store else None
            return found or Stack(name, backend, SILENT).state()
        except SkystackError as error:
            return error

    with ThreadPoolExecutor(READERS) as pool:
        found = dict(zip(names, (map if backend.folder else pool.map)(read, names), strict=True))
    return {name: state for name, state in found.items() if state is not None}


def spec_of(state: State) -> ClusterSpec | None:
    """As far as the last update got. None if it made no machines."""
    guard, runtime, job = (state.outputs(kind) for kind in ("Guard", "Runtime", "Job"))
    if not guard:
        return None
    # A new ref runs the job and leaves the Runtime as it was.
    git = {"git": job.get("git") or None} if job else {}
    return ClusterSpec(
        version=FORMAT,
        price=guard["price"],
        machines=decode(Machines, guard["machines"], "machines"),
        runtime=decode(RuntimeSpec, runtime.get("runtime", {}) | git, "runtime"),
        job=decode(JobSpec, job["job"], "job") if job else None,
        autostop=decode(Autostop, runtime["autostop"], "autostop") if runtime.get("autostop") else None,
        forced_setups=runtime.get("forcedSetups", 0),
        hashes=decode(Hashes, runtime["hashes"], "hashes") if runtime else Hashes(config="", machines="", runtime=""),
    )
