import pytest

from skystack.clouds import config
from skystack.compiler import policy
from skystack.errors import InputError
from skystack.system import home

FILE = "owner: team\naws: {vpc_name: a, ssh_ranges: [10.0.0.0/8]}\npolicy: {max_hourly_cost: 1}"


@pytest.fixture
def given(monkeypatch):
    def give(*words):
        (home.folder() / "config.yaml").write_text(FILE)
        monkeypatch.setenv(config.FLAGS, config.encode_flags(words))
        return {key: value.plain() for key, value in config.entries().items()}

    return give


def test_maps_are_merged_other_values_are_replaced_and_the_last_word_wins(given, tmp_path):
    (tmp_path / "a=b.yaml").write_text("aws: {vpc_name: b, use_internal_ips: true}")
    found = given(str(tmp_path / "a=b.yaml"), "aws.vpc_name=c=d", "allowed_clouds=[aws, gcp]", "owner=")
    assert found == {
        "aws": {"vpc_name": "c=d", "ssh_ranges": ["10.0.0.0/8"], "use_internal_ips": "true"},
        "allowed_clouds": ["aws", "gcp"],
        "policy": {"max_hourly_cost": "1"},
    }
    assert policy.current().max_hourly_cost == 1


@pytest.mark.parametrize("word", ["policy.max_hourly_cost=99", "policy=", "policy={}", "loose.yaml"])
def test_the_policy_cannot_be_touched(given, word):
    with open("loose.yaml", "w") as file:
        file.write("policy: null")
    with pytest.raises(InputError, match="policy: cannot be set with --config"):
        given(word)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("ownr=a", "--config: ownr: unknown field. Did you mean owner?"),
        ("aws..x=1", "expected a file, or KEY=VALUE"),
        ("missing.yaml", "missing.yaml: cannot be read"),
        ("owner=\udcff", "not valid UTF-8"),
        ("owner=[", "not valid YAML"),
        ("aws.vpc_nam=x", "--config: aws.vpc_nam: unknown field"),
    ],
)
def test_a_mistake_is_named(given, word, message):
    with pytest.raises(InputError) as caught:
        given(word) and config.machine_settings("aws", "dev")
    assert message in str(caught.value)


def test_a_jobs_own_config_flag_is_not_swallowed(user):
    user.write("model.yaml", "layers: 3")
    assert "goes in quotes" in user.sky("exec", "dev", "python", "a.py", "--config", "model.yaml", code=2).stderr
