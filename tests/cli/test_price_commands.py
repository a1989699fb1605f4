import pytest

import skystack
from skystack.errors import InputError
from support.catalogs import OFFERS


@pytest.fixture
def _catalog(user, monkeypatch):
    file = user.write("offers.csv", "# date: 2020-01-02\n" + OFFERS)
    user.env["SKYSTACK_CATALOG"] = str(file)
    monkeypatch.setenv("SKYSTACK_CATALOG", str(file))


def test_a_dry_run_shows_the_best_ten_with_zones_collapsed_and_the_age_of_the_prices(user):
    arguments = "launch", "--dryrun", "--infra", "aws", "--gpus", "L4"
    lines = user.sky(*arguments).stdout.splitlines()
    assert " ".join(lines[1].split()) == "aws us-east-1 5 zones g6.xlarge 4 16 GB L4:1 0.805"
    assert lines[11].startswith("And 10 more.")
    assert lines[12].startswith("Prices of aws: a small starter table, as of 2025-11-30")
    first = {"cloud": "aws", "region": "us-east-1", "zone": "use1-az1", "instance_type": "g6.xlarge", "price": 0.8048}
    assert user.json(*arguments)["offers"][0].items() >= {**first, "use_spot": False}.items()


def test_a_dry_run_takes_the_flags_of_autostop_as_a_launch_does(user):
    arguments = "launch", "--dryrun", "--infra", "k8s/lab", "-i", "5"
    assert "cannot be stopped" in user.sky(*arguments, code=2).stderr
    user.task(resources={"infra": "k8s/lab", "autostop": 5})
    assert user.json("launch", "--dryrun", "task.yaml", "--down")["offers"][0]["cloud"] == "kubernetes"


def test_a_dry_run_refuses_a_missing_file_in_the_users_home(user):
    user.task(resources={"infra": "aws"}, file_mounts={"~/data": "~/nowhere"})
    assert "does not exist" in user.sky("launch", "task.yaml", "--dryrun", code=2).stderr


@pytest.mark.usefixtures("_catalog")
def test_gpus_are_listed_with_their_lowest_prices_and_the_age(user):
    text = user.sky("gpus", "list").stdout
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert {"A10 1 azure 3.200 -", "H200 8 aws - 3.125", "L4 0.125, 0.5, 1, 4 aws, gcp 0.400 0.200"} <= set(lines)
    assert "as of 2020-01-02" in lines[-1]
    assert user.sky("show-gpus").stdout == text
    assert "uncounted" in user.sky("show-gpus", "-a").stdout
    assert user.json("gpus", "list", "a10")["gpus"] == [vars(gpu) for gpu in skystack.list_gpus("A10")]


@pytest.mark.usefixtures("_catalog")
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("l4:1", {}, ["g2 us-central1 0.7 0.25", "l4 us-east-1 0.8 0.3", "l4.big us-east-1 1.3 None"]),
        ("L4", {"infra": "aws/us-west-2"}, ["l4 us-west-2 0.8 0.2"]),
        ("L4", {"infra": "*/*/use1-az2", "all_regions": True}, ["l4 us-east-1 0.8 0.4"]),
        ("40GB+:8", {}, ["a100 us-east-1 22.0 None", "h200 us-east-1 None 25.0"]),
        (None, {"infra": "azure"}, ["nv eastus 3.2 None"]),
    ],
)
def test_each_machine_is_listed_in_its_cheapest_region(name, options, expected):
    found = skystack.list_gpus(name, **options)
    assert [f"{gpu.instance_type} {gpu.region} {gpu.price} {gpu.spot_price}" for gpu in found] == expected


@pytest.mark.usefixtures("_catalog")
def test_all_regions_lists_a_machine_once_in_each():
    regions = [gpu.region for gpu in skystack.list_gpus("L4", all_regions=True) if gpu.instance_type == "l4"]
    assert regions == ["us-east-1", "us-west-2", "ap-south-1"]


@pytest.mark.usefixtures("_catalog")
@pytest.mark.parametrize(
    ("name", "infra", "message"),
    [
        ("A10O", None, "Did you mean A100?"),
        ("A100:2", None, "lists no A100:2, only A100:8."),
        ("A100", "gcp", "gcp lists no A100."),
        (None, "lambda", "there are no prices of lambda"),
        (None, "gcp/mars", 'gcp lists no region "mars"'),
    ],
)
def test_a_listing_that_finds_nothing_says_why(name, infra, message):
    with pytest.raises(InputError, match=message):
        skystack.list_gpus(name, infra=infra)
