"""`apply` going through a stack file's fallbacks, on the example cloud."""

import pytest

from support import acme
from support.previews import line, steps_of
from support.user import count

pytestmark = pytest.mark.engine

# In order: cpu.8 in east, then in west.
TASK = {"resources": {"infra": "acme", "instance_type": "cpu.8"}, "setup": count(), "run": "true"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    acme.install(folder := tmp_path_factory.mktemp("site"))
    return folder


@pytest.fixture
def api(user, site, tmp_path):
    with acme.Acme(tmp_path / "acme") as api:
        api.connect(user, site)
        api.fails_after_accepting.add("east")
        user.git("init", "-q")
        user.sky("init")
        declare(user)
        yield api


def declare(user, *flags, **fields):
    user.task("stacks/dev.yaml", **TASK | fields)
    user.sky("compile", "stacks/dev.yaml", *flags)
    user.git("add", "-A")
    user.git("commit", "-qm", "Change")


def regions(api):
    return {name: instance["region"] for name, instance in api.instances.items()}


def test_a_cluster_stays_on_the_fallback_where_it_landed(user, api):
    user.pulumi("stack", "init", "dev")
    user.git("commit", "-qam", "Salt")
    failed = user.pulumi("up", "--yes", "--skip-preview", code="fails").text
    assert ("out_of_stock" in failed, "run `skystack apply dev`" in failed) == (True, True)
    stack = line(user)
    assert (stack["action"], [one["infra"] for one in stack["fallbacks"]]) == ("create", ["acme/west"])

    done = user.sky("apply", "-y").text
    assert ("acme/east cpu.8: " in done, "fallen back, and is up on acme/west" in done) == (True, True)
    landed = regions(api)
    assert (list(landed.values()), len(api.keys), user.git("status", "--porcelain")) == (["west"], 1, "")
    assert steps_of(user.pulumi("preview", "--json").stdout) == {}

    api.fails_after_accepting.clear()
    mate = {"SKYSTACK_HOME": str(user.base / "mate"), "PULUMI_BACKEND_URL": f"file://{user.own}/state"}
    mate["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(user.own / "passphrase")
    stack = line(user, "--detailed-exitcode", env=mate)
    assert (stack["action"], int(stack["cost_after"]["hourly"] * 100)) == ("unchanged", 25)
    user.git("rm", "-q", "stacks/Pulumi.dev.yaml")
    assert line(user)["action"] == "destroy"
    user.git("reset", "-q", "--hard")

    declare(user, setup=count("again"))
    stack = line(user)
    assert (stack["action"], [cause["field"] for cause in stack["causes"]]) == ("setup", ["setup"])
    user.pulumi("up", "--yes", "--skip-preview")
    assert regions(api) == landed
    assert (api.folder / next(iter(landed)) / "home/setups").read_text().split() == ["setup", "again"]


def test_nothing_is_tried_that_is_barred_or_would_lose_something(user, api):
    user.write(user.own / "config.yaml", "policy: {allowed_regions: east}")
    refused = user.sky("apply", "-y", code=1).text
    assert ("which the policy bars" in refused, "nothing of it is left" in refused) == (True, True), refused
    assert (api.creates(), api.instances, api.keys) == (1, {}, {})
    (user.own / "config.yaml").unlink()

    declare(user, setup="exit 3")
    api.out_of_stock.add("east")
    user.sky("apply", "-y", code=1)
    landed = regions(api)
    api.out_of_stock.clear()
    api.fails_after_accepting.clear()
    assert list(landed.values()) == ["west"]

    user.write(user.own / "config.yaml", "policy: {allowed_regions: east}")
    assert "west is not among the allowed_regions" in line(user)["refusal"]
    (user.own / "config.yaml").unlink()
    declare(user, "--replace", resources=TASK["resources"] | {"disk_size": 200})
    assert line(user, "--base", "HEAD~")["refusal"] is None
    user.sky("apply", "-y")
    assert (regions(api) != landed, list(regions(api).values())) == (True, ["west"])


def test_a_program_of_the_users_own_is_not_destroyed_to_fail_over(user, api):
    main = user.cwd / "infra/__main__.py"
    main.write_text(main.read_text() + "# More of our own.\n")
    assert "Its fallbacks are not tried" in user.sky("apply", "-y", code=1).text
    assert (api.creates(), len(api.keys)) == (1, 1)
