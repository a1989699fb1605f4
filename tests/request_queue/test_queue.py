import os
import pickle
import re
import resource
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import pytest
from click.testing import CliRunner

import skystack
from skystack import request_queue
from skystack.calls.controller import SEALER
from skystack.calls.model import Call
from skystack.calls.submit import Precheck
from skystack.calls.worker import Progress
from skystack.cli.jobs import logs
from skystack.cli.root import root
from skystack.clusters import index, lookup
from skystack.clusters.record import Status
from skystack.engine import locks
from skystack.errors import InputError, RequestNotFoundError, SkystackError
from skystack.provisioning import autodown, teardown
from skystack.request_queue import hooks, queries, schedule, store
from skystack.request_queue.model import CANCELLED, LANES, STARTING, Failure, Lane, Request, RequestStatus
from skystack.supervisor import startup
from skystack.supervisor.daemon import Supervisor
from skystack.supervisor.secrets import Environment, boot_id
from skystack_agent import processes
from support.requests import pending_call, queued, waited
from support.waiting import eventually

GB = 1 << 30
HOST = schedule.HostState(100, 1, 64 * GB, "boot", lambda *_: True, lambda _: None, lambda _: None)
FOR_A_WORKER = "Waiting for a worker"


def pending(verb, *clusters, **fields):
    usual = {"id": verb + "".join(clusters), "created_at": 0, "deadline": 600, "boot": "boot"}
    return Request(verb=verb, clusters=clusters, lane=LANES[verb], **usual | fields)


def begun(verb, *clusters, **fields):
    return pending(verb, *clusters, status=RequestStatus.RUNNING, **{"pid": 1, "started_at": 0} | fields)


def reasons(*live, **facts):
    return [reason for _, reason in schedule.waiting_reasons(live, replace(HOST, **facts))]


def stored(request, call=""):
    return store.add(lambda _: request, call)


def here(request):
    return replace(request, boot=boot_id(), deadline=time.time() + 9999)


def test_jobs_and_teardowns_pass_launches_that_have_taken_every_worker():
    launches = [begun("launch", "a"), begun("launch", "b"), pending("launch", "c")]
    assert reasons(*launches, pending("exec", "d"), pending("down", "e")) == [FOR_A_WORKER, None, None]
    assert reasons(*launches, cores=2) == [None]
    assert reasons(*launches, cores=2, memory=4 * GB) == [FOR_A_WORKER]
    assert reasons(pending("launch", "a"), memory=GB // 8) == [None]


def test_workers_start_one_at_a_time():
    assert reasons(pending("launch", "a"), pending("launch", "b"), cores=8) == [None, FOR_A_WORKER]
    assert reasons(begun("launch", "a", started_at=99.9), pending("launch", "b"), cores=8) == [FOR_A_WORKER]


def test_requests_on_one_cluster_keep_their_order_and_hold_up_no_other():
    live = begun("stop", "a"), pending("start", "a", "b"), pending("exec", "b"), pending("exec", "c")
    assert reasons(*live) == ["Waiting for request stopa (stop a)", "Waiting for request startab (start a b)", None]


@pytest.mark.parametrize("verb", ["stop", "down", "autostop"])
def test_what_ends_the_billing_neither_times_out_nor_waits_for_all_its_clusters(verb):
    assert schedule.certain_failure(pending(verb, "a"), replace(HOST, now=601)) is None
    assert reasons(begun("launch", "a"), pending(verb, "a", "b")) == [None]
    waiting = begun(verb, "a", "b", done=("b",), is_waiting=True)
    assert reasons(pending(verb, "a"), waiting, pending("launch", "b"), memory=GB // 8) == [None, None]


def test_a_run_that_only_follows_its_job_holds_up_nothing_but_a_namesake():
    runs = [begun("run", name, done=(name,)) for name in "abc"]
    later = pending("launch", "d"), pending("down", "a"), pending("run", "b")
    assert reasons(*runs, *later) == [None, None, "Waiting for request runb (run b)"]


@pytest.mark.parametrize(
    ("verb", "lane"), [("jobs_launch", Lane.LONG), ("jobs_cancel", Lane.SHORT), ("storage_delete", Lane.ENDING)]
)
def test_a_verb_of_several_words_has_the_lane_of_its_kind(verb, lane):
    assert LANES[verb] is lane


@pytest.mark.parametrize(
    ("one", "facts", "kind", "words"),
    [
        (begun("launch", "a"), {"boot": "later"}, "Restarted", "a may be half done"),
        (pending("down", "a"), {"boot": "later"}, "Restarted", "may still cost money"),
        (begun("run", "a"), {"is_alive": lambda *_: False}, "WorkerDied", "skystack status"),
        (pending("exec", "a", detail="Waiting for x"), {"now": 601}, "TimedOut", "within 10m. Waiting for x."),
    ],
)
def test_a_request_that_can_never_end_says_why_and_what_is_left(one, facts, kind, words):
    assert schedule.certain_failure(one, HOST) is None
    cause = schedule.certain_failure(one, replace(HOST, **facts))
    assert (cause.type, words in cause.message) == (kind, True)


def test_a_start_that_failed_for_one_cluster_fails_no_job_on_another():
    start = begun("start", "a", "b", done=("a",)).ended(Failure("NoCapacityError", "full"))
    host = replace(HOST, find_request=lambda _: start)
    assert schedule.certain_failure(pending("exec", "a", needs=start.id), host) is None
    assert schedule.certain_failure(pending("exec", "b", needs=start.id), host).type == "NoCapacityError"


def test_another_process_with_a_workers_pid_is_neither_taken_for_it_nor_interrupted(monkeypatch):
    stored(here(begun("launch", "a", pid=os.getpid(), pid_started="earlier")))
    monkeypatch.setattr(startup, "ensure_running", str)
    monkeypatch.setattr(os, "kill", lambda *_: pytest.fail("a stranger was signalled"))
    assert skystack.cancel_request("launcha").error.type == "WorkerDied"


def test_on_a_full_disk_readers_say_that_the_queue_stands_and_who_has_died(monkeypatch):
    stored(here(begun("launch", "a", pid_started="earlier")))
    stored(here(pending("down", "b")))
    warnings, reporter = [], skystack.Reporter()
    reporter.warn = warnings.append
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        found = skystack.requests(reporter=reporter)
        with pytest.raises(SkystackError, match="cannot be written"):
            stored(pending("down", "c"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [one.status for one in found] == ["FAILED", "PENDING"]
    assert warnings[0].startswith("No request can start or record its end")


def test_a_call_whose_folder_is_gone_or_whose_key_is_lost_fails_and_is_wiped():
    environment = Environment({"KEY": "hush"}, "/no/such/folder")
    sealed = SEALER.seal({"call": {}, "environment": vars(environment)}).decode()
    stored(here(pending("launch", "a")), sealed)
    Supervisor().run_once("requests")
    stored(here(pending("launch", "b")), sealed)
    (store.folder() / "key").unlink()
    Supervisor().run_once("requests")
    first, second = (one.error.message for one in store.all_requests())
    assert ("/no/such/folder" in first, "cannot be decrypted" in second) == (True, True)
    assert sealed.encode() not in request_queue.database_path().read_bytes()


def test_old_and_surplus_requests_are_pruned_with_their_logs(monkeypatch):
    monkeypatch.setattr(store, "MAX_KEPT", 2)
    for name, age in {"a": 8 * 86400, "b": 30, "c": 20, "d": 10, "e": None}.items():
        store.log_file(stored(pending("run", name)).id).touch()
        store.update(f"run{name}", lambda one, age=age: replace(one, ended_at=age and time.time() - age))
    store.prune()
    kept = ["runc", "rund", "rune"]
    assert [one.id for one in store.all_requests()] == sorted(log.stem for log in store.folder().glob("*.log")) == kept
    with pytest.raises(RequestNotFoundError, match="give at least 4 characters"):
        store.require("run")
    stored(pending("run", "c2")), stored(pending("run", "c23"))
    with pytest.raises(RequestNotFoundError, match="3 requests start with runc"):
        store.require("runc")


def test_a_request_will_do_for_its_id_and_logs_points_to_it(monkeypatch):
    monkeypatch.setattr(startup, "ensure_running", str)
    request = stored(replace(pending("run", "a"), id="0123456789ab"))
    for call in skystack.cancel_request, skystack.wait_for_request, skystack.request_logs:
        assert call(request).status == "CANCELLED"
    assert "`skystack requests logs 0123456789ab`" in CliRunner().invoke(logs, ["0123"]).output


def test_a_newer_or_damaged_store_is_named_and_does_not_hold_up_a_teardown():
    stored(pending("run", "a"))
    with closing(sqlite3.connect(request_queue.database_path())) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(SkystackError, match="Upgrade skystack"):
        skystack.requests()
    request_queue.database_path().write_text("x" * 999)
    with pytest.raises(SkystackError, match="Delete it"):
        queries.live()
    hooks.current().wait_for_turn("a", skystack.Reporter())


@pytest.mark.parametrize("verb", ["launch", "run", "exec", "start", "stop", "autostop", "down"])
def test_a_plain_verb_does_not_overtake_a_request(verb, monkeypatch):
    stored(here(pending("down", "a")))
    monkeypatch.setattr(startup, "ensure_running", str)
    monkeypatch.setenv("SKYSTACK_REQUEST_TIMEOUT", "0")
    task = {"command": "true", "overrides": {"infra": "local"}} if verb in ("launch", "run", "exec") else {}
    with pytest.raises(skystack.LockedError, match="Waiting for request downa"):
        getattr(skystack, verb)(cluster="a", **task)


def test_a_plain_verb_takes_first_the_clusters_that_nothing_holds_up(monkeypatch):
    stored(here(pending("launch", "a")))
    monkeypatch.setattr(startup, "ensure_running", str)
    assert list(hooks.current().in_queue_order(["a", "b", "c"], skystack.Reporter())) == ["b", "c", "a"]


def test_a_cluster_to_be_destroyed_when_idle_gets_the_jobs_that_are_next(monkeypatch):
    for name, verb in [("first", "exec"), ("second", "exec"), ("slow", "launch"), ("late", "exec")]:
        stored(here(pending(verb, "a", id=name)))
    awaited = []
    monkeypatch.setattr(queries, "wait_for_request", lambda name, **_: awaited.append(name))
    monkeypatch.setattr(lookup, "find", lambda *_: None)
    monkeypatch.setattr(teardown, "tear_down", lambda *_, **__: awaited.append("teardown"))
    autodown.finish("a", "id", skystack.Reporter())
    assert awaited == ["first", "second", "teardown"]


def test_a_cluster_that_was_up_already_counts_as_started(monkeypatch):
    request = stored(here(begun("start", "a", "b")))
    monkeypatch.setattr(hooks, "process_hooks", Progress(request.id, None))
    record = SimpleNamespace(status=Status.UP, reason=None, ending=None, cluster=SimpleNamespace(id="id"))
    monkeypatch.setattr(lookup, "require_current", lambda *_: record)
    skystack.start("a")
    assert store.get(request.id).done == ("a",)


def test_a_job_that_exits_with_130_has_failed_and_is_not_cancelled(monkeypatch):
    job = SimpleNamespace(status="FAILED", exit_code=130, outcome=100)
    monkeypatch.setattr(skystack, "run", lambda **_: skystack.Run(cluster="a", outcome="finished", job=job))
    outcome = Call("run").perform(skystack.Reporter(), print)
    assert outcome.error == Failure("SkystackError", "The job FAILED.", 130)


@pytest.mark.parametrize(("verb", "named"), [("launch", ["a"]), ("apply", ["b"]), ("down", ["b"]), ("exec", [])])
def test_a_cancellation_names_what_is_half_done_and_never_the_original_of_a_clone(verb, named, monkeypatch, capsys):
    request = stored(begun(verb, "a", "b", done=("a",)))
    store.update(request.id, lambda one: replace(one, started_at=1).ended(CANCELLED))
    monkeypatch.setattr(index, "get", str)
    root.main(["requests", "cancel", request.id], standalone_mode=False)
    assert re.findall(r"skystack down (\w)", capsys.readouterr().err) == named


def test_a_teardown_goes_past_a_refused_cluster_a_busy_one_and_a_lost_folder(user, monkeypatch):
    monkeypatch.setenv("SKYSTACK_HOME", str(user.own))
    (checkout := user.cwd / "checkout").mkdir()
    with locks.hold("busy", "launch", skystack.Reporter()):
        with locks.hold("free", "launch", skystack.Reporter()):
            with monkeypatch.context() as patch:
                patch.setattr(user, "cwd", checkout)
                down = queued(user, "down", "busy", "$(x)", "free", "-y", code=2)
            checkout.rmdir()
        now = eventually(lambda: ((one := store.get(down)).is_waiting or not one.is_live) and one)
        assert (now.error, now.done) == (None, ("free",))
    assert [one["name"] for one in waited(user, down)["result"]] == ["free", "busy"]


def test_a_verb_behind_a_request_is_not_run_but_has_its_task_read_and_asks_once(monkeypatch, capsys):
    def launch(*words):
        return root.main(["launch", "-c", "a", "--infra", "local", *words, "--async"], standalone_mode=False)

    stored(here(pending("down", "a")))
    monkeypatch.setattr(startup, "ensure_running", str)
    Path("bad.yaml").write_text("rnu: x")
    Path("task.yaml").write_text("run: x")
    with pytest.raises(InputError, match="unknown field"):
        launch("bad.yaml", "-y")
    with pytest.raises(InputError, match="say yes to all"):
        launch("task.yaml")
    launch("task.yaml", "-y")
    _, request = store.live()
    assert (request.verb, capsys.readouterr().out, index.get("a")) == ("launch", f"{request.id}\n", None)
    call = pending_call(request.id)
    assert (call.files, call.agreed) == ({os.path.abspath("task.yaml"): "run: x"}, None)


def test_a_function_and_its_command_queue_calls_of_the_same_verb(monkeypatch):
    monkeypatch.setattr(startup, "ensure_running", str)
    Path("task.yaml").write_text("resources: {infra: local}")
    skystack.submit(skystack.launch, Path("task.yaml"), "a", envs=MappingProxyType({"A": "1"}))
    root.main(["launch", "task.yaml", "-c", "a", "--env", "A=1", "-y", "--async"], standalone_mode=False)
    by_function, by_command = (pending_call(request.id) for request in store.live())
    assert by_function.arguments == {"task": "task.yaml", "cluster": "a", "envs": {"A": "1"}, "detach": True}
    assert by_function.arguments.items() <= by_command.arguments.items()
    assert by_command == replace(by_function, arguments=by_command.arguments, as_command=True)


def test_a_pickled_request_of_the_release_fails_unopened_and_is_wiped():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    stored(here(pending("down", "a")), pickle.dumps(Trap()))
    Supervisor().run_once("requests")
    error = store.get("downa").error
    assert (error.type, store.sealed_call("downa"), os.path.exists("unpickled")) == ("Upgraded", None, False)
    assert error.message.endswith("may still cost money. Run it again.")


def test_a_worker_that_is_interrupted_as_it_starts_was_cancelled_and_has_not_died():
    request, host = begun("launch", "a", is_cancelled=True), replace(HOST, is_alive=lambda *_: False)
    assert schedule.certain_failure(replace(request, detail=STARTING), host) == CANCELLED
    assert schedule.certain_failure(replace(request, detail="Destroying a"), host).type == "WorkerDied"


def test_status_loads_nothing_of_the_queue(user):
    loaded = user.sky("status", env={"PYTHONVERBOSE": "1"}).stderr
    assert ("skystack.verbs.status" in loaded, "skystack.request_queue" in loaded) == (True, False)


def test_a_worker_says_yes_only_to_what_the_caller_was_asked():
    precheck = Precheck("launch", skystack.Reporter(), yes=False)
    precheck.confirm("Launch at $1?")
    progress = Progress("id", precheck.agreed(may_ask=True))
    progress.confirm("Launch at $1?")
    with pytest.raises(InputError, match="not agreed to"):
        progress.confirm("Launch at $9?")


def test_only_the_long_verbs_can_be_submitted_and_their_input_is_checked():
    for verb in skystack.env, print, "env":
        with pytest.raises(InputError, match="cannot run in the background"):
            skystack.submit(verb)
    with pytest.raises(InputError, match="Pass the function"):
        skystack.submit("launch")
    with pytest.raises(InputError, match="pass it as `command=`"):
        skystack.submit(skystack.exec, "a", "echo hi")
    with pytest.raises(InputError, match="cannot be read"):
        skystack.submit(skystack.launch, "missing.yaml")
    assert store.all_requests() == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["launch", "bad.yaml", "-y"], 2, "bad.yaml:1: rnu: unknown field"),
        (["launch", "--infra", "local", "true"], 2, "Add -y"),
        (["launch", "--dryrun"], 2, "cannot go with --async"),
        (["run", "true", "--workdir", "nowhere"], 2, "nowhere is not a folder"),
        (["exec", "dev", "true"], 1, "There is no cluster dev"),
        (["down", "$(x)", "-y"], 2, "not a valid cluster name"),
        (["down", "-a", "-y"], 0, "No cluster matches"),
        (["autostop", "dev", "--cancel", "--down"], 2, "--cancel cannot go with"),
    ],
)
def test_what_can_be_seen_at_once_is_said_at_once_and_nothing_is_queued(user, arguments, code, message):
    user.write("bad.yaml", "rnu: x")
    done = user.sky(*arguments, "--async", code=code)
    assert (message in done.stderr, done.stdout) == (True, "")
    assert not (user.own / "requests").exists()


def test_if_every_cluster_is_refused_each_refusal_is_printed(user):
    refused = user.json("stop", "nonesuch", "$(x)", "-y", "--async", code=2)
    assert [(one["name"], bool(one["error"])) for one in refused] == [("nonesuch", True), ("$(x)", True)]
    assert not (user.own / "requests").exists()


def test_a_queue_without_a_supervisor_moves_again_at_the_next_look(user, monkeypatch):
    monkeypatch.setenv("SKYSTACK_HOME", str(user.own))
    with locks.hold("dev", "stop", skystack.Reporter()):
        down = queued(user, "down", "dev", "-y")
        # A glob takes in the clusters of requests, which need not exist.
        assert user.json("stop", "d*", "-y", "--async")["clusters"] == ["dev"]
        eventually(lambda: processes.end(user.processes, grace=0))
    assert waited(user, down)["result"] == [{"name": "dev", "result": "absent"}]
    user.sky("requests", "wait", "nonesuch", code=102)
