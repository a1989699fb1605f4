"""Run SkyPilot task files on clusters that are ordinary Pulumi stacks.

Each verb of the command line is a function here. They load on first use, to keep the start fast.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from skystack.catalog.gpus import GpuPrice, list_gpus
    from skystack.catalog.source import PriceList, price_lists
    from skystack.catalog.stock import free_gpus
    from skystack.catalog.update import CatalogUpdate, update_catalog
    from skystack.clouds.machines import Offer
    from skystack.clouds.model import Stock
    from skystack.clusters.record import Record, Status
    from skystack.compiler.amendments import PolicyRequest
    from skystack.errors import (
        CloudError,
        ClusterNotFoundError,
        EngineError,
        InputError,
        JobNotFoundError,
        LockedError,
        NoCapacityError,
        NotVerifiedError,
        PolicyError,
        RequestNotFoundError,
        SetupFailedError,
        SkystackError,
        UnreachableError,
        UnsavedError,
    )
    from skystack.managed.attending import jobs_cancel, jobs_logs, jobs_queue
    from skystack.managed.submitting import jobs_launch
    from skystack.managed.view import ManagedJob
    from skystack.projects.creation import init
    from skystack.projects.environment import env
    from skystack.projects.stacks import CompiledStack, compile
    from skystack.projects.validation import Validation, validate
    from skystack.provisioning.job_submit import Launched
    from skystack.provisioning.power import start, stop
    from skystack.provisioning.teardown import Teardown, down
    from skystack.remote.jobs import Job
    from skystack.request_queue.model import Failure, Request, RequestStatus
    from skystack.request_queue.queries import cancel_request, request_logs, requests, wait_for_request
    from skystack.request_queue.submit import submit
    from skystack.review.applying import Applied, apply
    from skystack.review.model import Plan, StackPlan
    from skystack.review.planning import plan
    from skystack.system.reporting import Reporter
    from skystack.verbs.addresses import endpoints, ip, ssh_command
    from skystack.verbs.autostop import autostop
    from skystack.verbs.check import CloudCheck, check
    from skystack.verbs.cost_report import Cost, cost_report
    from skystack.verbs.exec import exec
    from skystack.verbs.jobs import cancel, hook_logs, job, logs, queue, setup_logs
    from skystack.verbs.launch import launch
    from skystack.verbs.live_check.report import LiveCheck, LiveStep
    from skystack.verbs.live_check.runner import check_live
    from skystack.verbs.log_files import download_logs
    from skystack.verbs.offers import offers
    from skystack.verbs.run import Run, run
    from skystack.verbs.status import status
    from skystack.verbs.storage import StorageListing, StoredBucket, storage_delete, storage_ls
    from skystack.verbs.sweep import Sweep, sweep
    from skystack.verbs.unlock import Lock, unlock

__all__ = [
    "Applied", "CatalogUpdate", "CloudCheck", "CloudError", "ClusterNotFoundError", "CompiledStack", "Cost",
    "EngineError", "Failure", "GpuPrice", "InputError", "Job", "JobNotFoundError", "Launched", "LiveCheck", "LiveStep",
    "Lock", "LockedError", "ManagedJob", "NoCapacityError", "NotVerifiedError", "Offer", "Plan", "PolicyError",
    "PolicyRequest", "PriceList", "Record", "Reporter", "Request", "RequestNotFoundError", "RequestStatus", "Run",
    "SetupFailedError", "SkystackError", "StackPlan", "Status", "Stock", "StorageListing", "StoredBucket", "Sweep",
    "Teardown", "UnreachableError", "UnsavedError", "Validation", "apply", "autostop", "cancel", "cancel_request",
    "check", "check_live", "compile", "cost_report", "down", "download_logs", "endpoints", "env", "exec", "free_gpus",
    "hook_logs", "init", "ip", "job", "jobs_cancel", "jobs_launch", "jobs_logs", "jobs_queue", "launch", "list_gpus",
    "logs", "offers", "plan", "price_lists", "queue", "request_logs", "requests", "run", "setup_logs", "ssh_command",
    "start", "status", "stop", "storage_delete", "storage_ls", "submit", "sweep", "unlock", "update_catalog",
    "validate", "wait_for_request",
]  # fmt: skip

_MODULES = {
    "request_queue.model": "Failure Request RequestStatus",
    "request_queue.submit": "submit",
    "request_queue.queries": "cancel_request request_logs requests wait_for_request",
    "catalog.gpus": "GpuPrice list_gpus",
    "catalog.source": "PriceList price_lists",
    "catalog.stock": "free_gpus",
    "catalog.update": "CatalogUpdate update_catalog",
    "clouds.machines": "Offer",
    "clouds.model": "Stock",
    "compiler.amendments": "PolicyRequest",
    "verbs.addresses": "endpoints ip ssh_command",
    "verbs.cost_report": "Cost cost_report",
    "verbs.check": "CloudCheck check",
    "verbs.jobs": "cancel hook_logs job logs queue setup_logs",
    "verbs.exec": "exec",
    "verbs.autostop": "autostop",
    "verbs.launch": "launch",
    "verbs.live_check.report": "LiveCheck LiveStep",
    "verbs.live_check.runner": "check_live",
    "verbs.log_files": "download_logs",
    "verbs.offers": "offers",
    "provisioning.power": "start stop",
    "clusters.record": "Record Status",
    "verbs.status": "status",
    "verbs.storage": "StorageListing StoredBucket storage_delete storage_ls",
    "provisioning.job_submit": "Launched",
    "verbs.sweep": "Sweep sweep",
    "provisioning.teardown": "Teardown down",
    "verbs.run": "Run run",
    "verbs.unlock": "Lock unlock",
    "managed.attending": "jobs_cancel jobs_logs jobs_queue",
    "managed.submitting": "jobs_launch",
    "managed.view": "ManagedJob",
    "projects.creation": "init",
    "projects.environment": "env",
    "projects.stacks": "CompiledStack compile",
    "projects.validation": "Validation validate",
    "remote.jobs": "Job",
    "system.reporting": "Reporter",
    "review.applying": "Applied apply",
    "review.model": "Plan StackPlan",
    "review.planning": "plan",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'skystack' has no attribute {name!r}")
        module = next((module for module, names in _MODULES.items() if name in names.split()), "errors")
        return getattr(importlib.import_module(f"skystack.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
