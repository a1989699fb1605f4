import ast
import json
import sys
from io import BytesIO
from pathlib import Path
from unittest.mock import Mock
from urllib.error import HTTPError

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import Session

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
    own = on_node.signed_headers("ec2", region, url, body, ROLE, request.headers["X-Amz-Date"])
    assert own == {name.lower(): value for name, value in request.headers.items()} | {"host": url.split("/")[2]}


def test_the_program_needs_only_the_syntax_and_the_library_of_python_3_8():
    nodes = list(ast.walk(ast.parse(Path(on_node.__file__).read_text(), feature_version=(3, 8))))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in modules} <= sys.stdlib_module_names
    # Its annotations are of a later Python, and must not be evaluated.
    assert "__future__" in modules


@pytest.mark.parametrize(("name", "operation"), [("ecr", "GetAuthorizationToken"), ("cloudcontrol", "DeleteResource")])
def test_a_node_addresses_and_signs_a_json_request_as_botocore_does(monkeypatch, name, operation):
    client = Session().create_client(name, "eu-west-1", aws_access_key_id="a", aws_secret_access_key="b")
    model, service = client.meta.service_model, client.meta.service_model.signing_name
    monkeypatch.setattr(on_node, "urlopen", sent := Mock(return_value=BytesIO()))
    on_node.post(service, "eu-west-1", "{}", ROLE)
    own = sent.call_args.args[0]
    headers = {
        "content-type": f"application/x-amz-json-{model.metadata['jsonVersion']}",
        "x-amz-target": f"{model.metadata['targetPrefix']}.{operation}",
    }
    request = AWSRequest("POST", client.meta.endpoint_url + "/", headers, b"{}")
    SigV4Auth(Credentials(*ROLE.values()), service, "eu-west-1").add_auth(request)
    signed = on_node.signed_headers(service, "eu-west-1", own.full_url, own.data, ROLE, request.headers["X-Amz-Date"])
    assert (own.full_url, signed["authorization"]) == (request.url, request.headers["Authorization"])


def test_a_slow_metadata_service_does_not_cost_the_release_and_a_lost_answer_is_not_asked_again(monkeypatch):
    monkeypatch.setattr(on_node.time, "sleep", Mock())
    monkeypatch.setattr(on_node, "metadata", Mock(side_effect=[TimeoutError, "role", json.dumps(ROLE)]))
    monkeypatch.setattr(on_node, "urlopen", sent := Mock(side_effect=TimeoutError))
    with pytest.raises(on_node.NodeError, match="cannot be reached"):
        on_node.release("us-east-1", "eipalloc-1")
    assert [b"AllocationId=eipalloc-1" in call.args[0].data for call in sent.call_args_list] == [True]


def test_a_node_that_cannot_release_its_address_still_powers_off(monkeypatch):
    monkeypatch.setattr(on_node, "metadata", Mock(side_effect=["role", json.dumps(ROLE), "203.0.113.7"]))
    monkeypatch.setattr(on_node, "urlopen", sent := Mock(side_effect=HTTPError("", 403, "", None, None)))
    monkeypatch.setattr(on_node, "shut_down", shut_down := Mock(return_value=None))
    with pytest.raises(SystemExit) as ended:
        on_node.main(False, {"means": "shutdown", "region": "us-east-1", "address": "eipalloc-1"})
    assert json.loads(sent.call_args.args[0].data)["Identifier"] == "203.0.113.7|eipalloc-1"
    assert (ended.value.code, shut_down.call_args.kwargs) == (None, {"is_dry": False})
