import ast
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from skystack.clouds.aws import on_node

ROLE = {"AccessKeyId": "ASIAKEY", "SecretAccessKey": "not/a+secret", "Token": "to+ken/=="}


@pytest.mark.parametrize(
    ("url", "region"),
    [("https://ec2.eu-west-1.amazonaws.com/", "eu-west-1"), ("http://127.0.0.1:5000/ec2/", "cn-north-1")],
)
def test_a_node_signs_a_request_as_botocore_does(url, region):
    body = b"Action=StopInstances&InstanceId.1=i-1"
    request = AWSRequest("POST", url, {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}, body)
    SigV4Auth(Credentials(*ROLE.values()), "ec2", region).add_auth(request)
    own = on_node.signed(url, body, region, ROLE, request.headers["X-Amz-Date"])
    assert own == {name.lower(): value for name, value in request.headers.items()} | {"host": url.split("/")[2]}


def test_the_switch_needs_only_the_syntax_and_the_library_of_python_3_8():
    nodes = list(ast.walk(ast.parse(Path(on_node.__file__).read_text(), feature_version=(3, 8))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names
    # Its annotations are of a later Python, and must not be evaluated.
    assert "__future__" in modules


def test_a_node_signs_its_login_to_ecr_as_botocore_does():
    url = "https://api.ecr.eu-west-1.amazonaws.com/"
    request = AWSRequest("POST", url, on_node.ECR_LOGIN, b"{}")
    SigV4Auth(Credentials(*ROLE.values()), "ecr", "eu-west-1").add_auth(request)
    own = on_node.signed(url, b"{}", "eu-west-1", ROLE, request.headers["X-Amz-Date"], "ecr")
    assert own["authorization"] == request.headers["Authorization"]


def test_a_slow_metadata_service_does_not_cost_the_release_and_a_lost_answer_is_not_asked_again(monkeypatch):
    monkeypatch.setattr(on_node, "role_credentials", Mock(side_effect=[TimeoutError, ROLE, ROLE]))
    monkeypatch.setattr(on_node, "urlopen", sent := Mock(side_effect=TimeoutError))
    on_node.release("us-east-1", "eipalloc-1")
    assert [b"AllocationId=eipalloc-1" in call.args[0].data for call in sent.call_args_list] == [True]
