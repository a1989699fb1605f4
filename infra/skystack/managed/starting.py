"""Makes a cluster ready for a job's stage and queues the job, or takes over an attempt to."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace

from skystack.clusters import index, lookup, ownership
from skystack.clusters.record import Record
from skystack.compiler.policy import Amendments
from skystack.errors import InputError, SetupFailedError, SkystackError
from skystack.managed import buckets, events, failures, logbook, looking, machine, order, settings, store
from skystack.managed.record import JobRecord, Phase
from skystack.provisioning.ensure_cluster import Launcher
from skystack.task.model import Autostop, Task
from skystack_agent.database import SUCCEEDED


def start(job: JobRecord) -> None:
    job = store.apply(job, events.Begun())
    if job.phase is not Phase.LAUNCH:
        return
    ownership.take(job.cluster, f"managed job {job.id}")
    try:
        _launch(job)
    except (SkystackError, OSError) as error:
        logbook.say(job, str(error))
        # If the job may have been queued, only the node can tell.
        if store.get(job.id).phase is Phase.LAUNCH or isinstance(error, InputError):
            loss = _loss_in_setup(job) if isinstance(error, SetupFailedError) else _loss(job)
            store.apply(job, loss or failures.as_event(error, job))


def _launch(job: JobRecord) -> None:
    scribe, ordered = logbook.Scribe(job), order.load(job.cluster)
    task = buckets.for_attempt(ordered.captured(job.stage, job.cluster), is_filled=job.was_ready)
    launching = Launcher(
        job.cluster,
        as_managed(task, identity(job)),
        scribe,
        else_autostop=last_resort(),
        amendments=Amendments(**ordered.amendments[job.stage]),
        is_deferred=lambda offer: machine.is_deferred(job, f"{offer.cloud}/{offer.region}"),
    )
    with ExitStack() as sessions, lookup.locked(job.cluster, f"managed job {job.id}", scribe):
        if ownership.revocation(job.cluster) is not None:
            return
        ready = launching.make_ready(sessions, lambda _: None, may_replace=False, until_up=False)
        if ownership.buckets(job.cluster):
            buckets.turn_off_soft_delete(job.cluster, ordered.pipeline(), scribe)
        record, autostop = ready.head.record, ready.compiled.spec.autostop
        intent = events.Ready(record.infra, _account(record), autostop.idle_minutes * 60 if autostop else None)
        if store.apply(job, intent).phase is Phase.WATCH:
            job_id = ready.head.submit(ready.compiled.spec.job, launching.payload, key=job.key)
            store.apply(job, events.Sighted(status=SUCCEEDED) if job_id is None else events.Queued())


def last_resort() -> Autostop:
    """For a cluster whose controller never returns."""
    return Autostop(settings.current().idle_minutes, down=True, wait_for="jobs")


def as_managed(task: Task, variables: dict[str, str]) -> Task:
    """Its recovery and its end are the controller's business."""
    alternatives = tuple(replace(one, job_recovery=None, priority=None, autostop=None) for one in task.resources)
    unset = {name: value for name, value in variables.items() if name not in task.secrets}
    return replace(task, resources=alternatives, envs={**unset, **task.envs})


def identity(job: JobRecord) -> dict[str, str]:
    """SkyPilot's variables, which are the same in every attempt."""
    stamp = time.strftime("%Y-%m-%d-%H-%M-%S", time.gmtime(job.submitted_at))
    stamp += f"-{int(job.submitted_at % 1 * 1e6):06d}"
    ids = []
    for number, stage in enumerate(job.stages):
        names = [job.name or "job", *[stage.name or str(number)] * (len(job.stages) > 1)]
        ids.append(f"sky-managed-{stamp}_{'_'.join(names)}_{job.id}-{number}")
    return {
        "SKYPILOT_TASK_ID": ids[job.stage],
        "SKYPILOT_TASK_IDS": "\n".join(ids),
        "SKYPILOT_MANAGED_JOB_ID": str(job.id),
    }


def _account(record: Record) -> str:
    return f"{record.cluster.cloud} {record.cluster.account}"


def _made(job: JobRecord) -> Record | None:
    record = index.get(job.cluster)
    return record if record and record.is_settled and record.nodes else None


def _loss(job: JobRecord) -> events.Sighted | None:
    with suppress(SkystackError):
        if record := _made(job):
            sight = looking.at_nodes(record, None)[1]
            return sight if sight.loss or sight.is_expired else None
    return None


def _loss_in_setup(job: JobRecord) -> events.Sighted | None:
    """A node that is being preempted ends its setup first, then stops answering, and is listed as lost last."""
    began = time.monotonic()
    with suppress(SkystackError):
        while (record := _made(job)) and (waited := time.monotonic() - began) < machine.LISTING_LAG:
            record, sight = looking.at_nodes(record, None)
            if sight.loss or sight.is_expired:
                return sight
            if waited >= job.pace.cycle and sight.is_whole and not looking.silence_of(record, record.nodes):
                break
            time.sleep(job.pace.cycle)
    return None
