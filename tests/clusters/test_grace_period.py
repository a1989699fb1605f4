import pytest

from skystack import launch
from skystack.clusters import index
from skystack.errors import InputError


def test_a_bad_grace_period_is_refused_before_anything_is_made():
    with pytest.raises(InputError, match=r"SKYSTACK_GRACE_SECONDS must be a whole number of seconds.*not '2m'"):
        launch(command="true", cluster="dev", overrides={"infra": "local"}, envs={"SKYSTACK_GRACE_SECONDS": "2m"})
    assert index.records() == []
