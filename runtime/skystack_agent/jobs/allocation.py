"""Which waiting jobs may start, and on which GPUs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from skystack_agent.database import INIT, PENDING, PLACING, Job
from skystack_agent.host.hardware import is_same_gpu

# Three thirds must fit into one GPU.
TOLERANCE = 1e-6
GPU_JOB_CPUS = 0.5


def reserved_cpus(job: Job) -> float:
    """The CPUs that a job keeps from others. One with GPUs takes its turn by those, so that none of them idles."""
    return min(job.cpus, GPU_JOB_CPUS) if job.gpus else job.cpus


def eligible_gpus(devices: Mapping[str, str], gpu_name: str | None) -> list[str]:
    """On a node with mixed GPUs, those of this name. A name that none has is a cloud's word for them all."""
    named = [device for device, name in devices.items() if is_same_gpu(name, gpu_name or "")]
    return named or list(devices)


def allocate(cpus: float, devices: Mapping[str, str], live: Sequence[Job]) -> dict[int, list[str]]:
    """Maps each job that can start now to its GPUs.

    Jobs start in order. A later one passes a waiting one only with what that one will not need,
    so a quick look at a busy node gets through and nothing starves.
    """
    free = dict.fromkeys(devices, 1.0)
    for job in live:
        if job.status != PENDING:
            cpus -= reserved_cpus(job)
            for device in filter(None, job.devices.split(",")):
                free[device] = free.get(device, 0) - min(job.gpus, 1)
    starting = {}
    gpus_are_spoken_for = False
    for job in live:
        if job.status != PENDING or (job.gpus and gpus_are_spoken_for):
            continue
        chosen = _choose({device: free[device] for device in eligible_gpus(devices, job.gpu_name)}, job.gpus)
        if chosen is not None and reserved_cpus(job) <= cpus + TOLERANCE:
            starting[job.id] = chosen
            for device in chosen:
                free[device] -= min(job.gpus, 1)
        elif job.gpus:
            gpus_are_spoken_for = True
        # A job that waits keeps its CPUs too.
        cpus -= reserved_cpus(job)
    return starting


def next_gangs(live: Sequence[Job]) -> list[int]:
    """The jobs that may now ask Ray for nodes: one with GPUs and one without at a time, which keeps their order."""
    # Ray does not know what a job from before the cluster had workers is using.
    if any(job.status != PENDING and not job.is_gang for job in live):
        return []
    asking = {bool(job.gpus) for job in live if job.status in (INIT, PLACING)}
    firsts = {bool(job.gpus): job.id for job in reversed(live) if job.status == PENDING}
    return sorted(job_id for kind, job_id in firsts.items() if kind not in asking)


def _choose(free: dict[str, float], count: float) -> list[str] | None:
    share = min(count, 1)
    # Fullest first, so that fractions share a GPU and leave whole ones whole.
    usable = sorted((d for d in free if free[d] + TOLERANCE >= share), key=lambda d: round(free[d], 5))
    needed = math.ceil(count)
    return usable[:needed] if len(usable) >= needed else None
