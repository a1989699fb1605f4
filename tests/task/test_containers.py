"""What a task and the config file say about containers. tests/agent/containers/test_containers_rig.py runs them."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import yaml

import skystack
from skystack.clouds import registry
from skystack.clouds.features import Credentials
from skystack.compiler import containers, placement
from skystack.compiler.compile import compile_source, load_task
from skystack.compiler.project import Project
from skystack.compiler.spec import Source
from skystack.errors import InputError
from skystack.managed.submission import Submission
from skystack.node_setup.containers import provide
from skystack.node_setup.payload import Payload
from skystack.review import prediction
from skystack.review.model import Action
from skystack.task.containers import LOGIN
from skystack.task.model import Overrides
from skystack_agent.containers import create, docker, state
from skystack_agent.node import Node
from support.aws_tasks import CATALOG, SMALL

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"


@pytest.fixture(autouse=True)
def _catalog(monkeypatch, tmp_path):
    (tmp_path / "offers.csv").write_text(CATALOG)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(tmp_path / "offers.csv"))


def compiled(image="docker:app:1", options=None, previous=None, where=SMALL, **fields):
    if options is not None:
        fields["config"] = {"docker": {"run_options": options}}
    Path("t.yaml").write_text(yaml.safe_dump({"resources": where | {"image_id": image}, "run": "a", **fields}))
    return compile_source(Project.around(Path.cwd()), "dev", Source(task="t.yaml"), previous)


def configure(options):
    Path("skystack.config.yaml").write_text(yaml.safe_dump({"docker": {"run_options": options}}))


@pytest.mark.parametrize(
    ("image", "machine_image"),
    [
        ("docker:app:1", None),
        ({"docker": "docker:app:1"}, None),
        ({"us-east-1": "docker:app:1"}, None),
        ({"docker": "app:1", "us-east-1": "ami-0123456789"}, "ami-0123456789"),
    ],
)
def test_a_container_runs_on_the_usual_machine_image_unless_the_task_names_one_too(image, machine_image):
    machines = compiled(image).spec.machines
    assert (machines.container, machines.image) == ("app:1", machine_image)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": "docker:"}, "image_id: expected an image's name"),
        ({"image": "docker:--privileged"}, 'image_id: "--privileged" is not a valid name for a container image'),
        ({"image": "docker:a b"}, "is not a valid name for a container image"),
        ({"options": ["-e 'A=b"]}, "run_options.*cannot be split into words: no closing quotation"),
        ({"options": ["--ipc=host --rm"]}, "--rm is not supported"),
        ({"options": ["-itd"]}, "-d is not supported"),
        ({"options": ["-u1000"]}, "-u is not supported"),
        ({"options": ["--privileged true"]}, 'expected an option of `docker run`.* got "true"'),
        ({"options": ["-e A=b c"]}, 'expected an option of `docker run`.* got "c"'),
        ({"options": ["-it", "--label"]}, "--label needs a value"),
        ({"options": "shm-size=1g"}, "expected an option of `docker run`"),
        ({"envs": {LOGIN[0]: "me"}}, "a registry's login also needs SKYPILOT_DOCKER_PASSWORD and SKYPILOT_DOCKER_SE"),
    ],
)
def test_bad_input_is_refused_with_its_place(fields, message):
    with pytest.raises(InputError, match=rf"t\.yaml:\d+: .*{message}"):
        compiled(**fields)


def test_a_tasks_run_options_replace_the_config_files_which_touch_no_cluster_without_a_container():
    plain = compiled(None).spec
    configure(["-v '/a b:/c'", "--privileged"])
    assert compiled(None, ["--ipc=host"]).spec.hashes == plain.hashes
    spec = compiled().spec
    assert containers.for_machines(spec.machines, {}).options == ("-v", "/a b:/c", "--privileged")
    assert containers.for_machines(compiled(options=[]).spec.machines, {}).options == ()
    configure("--ipc=host")
    assert containers.for_machines(compiled(previous=spec).spec.machines, {}).options == ("--ipc=host",)
    Path("skystack.config.yaml").unlink()
    assert containers.for_machines(compiled(previous=spec).spec.machines, {}).options == ()


@pytest.mark.parametrize(
    ("change", "field", "subject"),
    [
        ({"image": "docker:app:2"}, "image_id.docker", "app:1 -> app:2"),
        ({"image": None}, "image_id.docker", "app:1 -> (none)"),
        ({"options": "--ipc=host"}, "config.docker.run_options", "app:1 -> app:1 --ipc=host"),
    ],
)
def test_a_plan_says_that_another_container_loses_the_last_ones_files_and_keeps_the_machine(change, field, subject):
    before = compiled().spec
    after = compiled(previous=before, **change).spec
    plan = prediction.update(before, SimpleNamespace(name="dev", spec=after, reviewed=()), None)
    assert (plan.action, plan.runs_setup, plan.refusal) == (Action.UPDATE, True, None)
    assert [cause.field for cause in plan.causes] == [field]
    assert [(alert.kind, alert.subject) for alert in plan.alerts] == [("container", subject)]


def test_a_task_that_names_no_image_keeps_the_clusters_and_exec_refuses_another():
    machines = compiled(options="--ipc=host").spec.machines
    bare = load_task(None, "true", Overrides())
    kept = placement.Placer(bare, list, lambda _: {}).choose(placement.Pin(machines, 0.1))
    assert kept.machines == machines
    fits = [placement.can_run_job(machines, compiled(image).resources) for image in ("docker:app:1", None, "docker:b")]
    assert fits == [True, True, False]


@pytest.mark.parametrize(
    ("image", "server", "password", "pulled", "login", "uses_identity"),
    [
        ("me/app", "docker.io", "pw", "me/app", "me:pw", False),
        ("me/app", "https://index.docker.io/v1/", "pw", "me/app", "me:pw", False),
        ("nvidia/pytorch:23.10", "nvcr.io", "pw", "nvcr.io/nvidia/pytorch:23.10", "me:pw", False),
        ("ghcr.io/me/app", "https://ghcr.io/", "pw", "ghcr.io/me/app", "me:pw", False),
        ("ghcr.io/me/app", "nvcr.io", "pw", "ghcr.io/me/app", None, False),
        ("app:1", ECR, "", f"{ECR}/app:1", None, True),
        (f"{ECR}.example.com/app", "", "", f"{ECR}.example.com/app", None, False),
        ("us-docker.pkg.dev/p/app", "", "", "us-docker.pkg.dev/p/app", None, False),
    ],
)
def test_a_login_goes_to_its_own_registry_alone(image, server, password, pulled, login, uses_identity):
    secrets = dict(zip(LOGIN, ("me", password, server), strict=True))
    spec, agent = compiled(f"docker:{image}", secrets=secrets).spec, Mock()
    provide(agent, spec.machines, Payload(Project.around(Path.cwd()), spec.runtime, secrets))
    (wish,) = agent.contain.call_args.args
    assert (wish["image"], wish["login"], bool(wish["identity"])) == (pulled, login, uses_identity)


def test_a_registrys_password_is_a_secret_also_in_envs():
    envs = dict(zip(LOGIN, ("me", "hunter2", "nvcr.io"), strict=True))
    made = compiled(envs=envs)
    assert (made.task.secrets, "hunter2" in repr(made.spec)) == ({LOGIN[1]: "hunter2"}, False)
    ordered = Submission(origin=None, text="a", fields={}, envs=envs, secrets={})
    for task in *ordered.pipeline().tasks, load_task(None, "a", Overrides(envs=envs)):
        assert (task.secrets, len(task.envs)) == ({LOGIN[1]: "hunter2"}, 2)
    with pytest.raises(InputError, match="is a secret, and the stack file would hold it in the clear"):
        compile_source(Project.around(Path.cwd()), "dev", Source(task="t.yaml", envs=(f"{LOGIN[1]}=a",)), None)
    # ECR's tasks give an empty one.
    assert compiled(envs=envs | {LOGIN[1]: ""}).task.secrets == {}


def test_a_node_on_gcp_logs_in_with_its_service_accounts_token():
    class Metadata(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.headers["Metadata-Flavor"] == "Google" else 403)
            self.end_headers()
            self.wfile.write(b'{"access_token": "own"}')

    program = registry.load("gcp").feature(Credentials).registry_login("us-central1-docker.pkg.dev")
    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = [sys.executable, "-I", "-c", program.source, "login", json.dumps(program.argument)]
        said = subprocess.check_output(command, env={"GCE_METADATA_HOST": f"127.0.0.1:{server.server_port}"})
    assert said == b"oauth2accesstoken:own\n"


def test_local_without_docker_refuses_before_anything_is_made(monkeypatch, tmp_path):
    monkeypatch.setattr(docker, "SOCKET", str(tmp_path / "missing"))
    compiled(where={"infra": "local"})
    with pytest.raises(InputError, match=r"t\.yaml:\d+: .*image_id: a container on local needs Linux, and a Docker"):
        skystack.launch("t.yaml", "dev")
    assert skystack.status() == []


def test_a_host_whose_docker_was_removed_can_be_released(monkeypatch, tmp_path):
    monkeypatch.setattr(docker, "SOCKET", str(tmp_path / "missing"))
    node = Node(str(tmp_path), "", None)
    Path(node.state).mkdir()
    state.record_engine(node, docker.Docker([str(tmp_path / "docker"), "--host", f"unix://{docker.SOCKET}"]))
    assert state.stop_all(node)
    state.remove_all(node)


@pytest.mark.parametrize(("origin", "pulls"), [({"Build": [{}]}, 0), ({"Build": [{}], "Pull": [{}]}, 1), (None, 1)])
def test_an_image_built_into_containerds_store_is_not_pulled_over(monkeypatch, origin, pulls):
    monkeypatch.setattr(create, "_pull", pull := Mock())
    engine = Mock(return_value=json.dumps([{"RepoDigests": ["app@sha256:0"], "Identity": origin}]))
    create._fetch_image(Mock(), engine, {"image": "app"}, print, print)
    assert pull.call_count == pulls
