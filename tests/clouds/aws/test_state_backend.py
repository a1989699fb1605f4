import pytest
from botocore.awsrequest import AWSResponse
from botocore.endpoint import Endpoint

from skystack.clouds.aws.storage import S3StateFiles
from skystack.errors import CloudError
from support.aws_api import Refusal, ScriptedAws


@pytest.fixture
def aws(monkeypatch):
    return ScriptedAws(monkeypatch)


@pytest.mark.parametrize(
    ("backend", "url"),
    [
        ("s3://team", "https://team.s3.amazonaws.com/f"),
        ("s3://team/?region=eu-west-1", "https://team.s3.eu-west-1.amazonaws.com/f"),
        ("s3://team/a/b/", "https://team.s3.amazonaws.com/a/b/f"),
        ("s3://team/our%20state", "https://team.s3.amazonaws.com/our%20state/f"),
        ("s3://team?prefix=p/", "https://team.s3.amazonaws.com/p/f"),
        ("s3://team/a?prefix=p/", "https://team.s3.amazonaws.com/p/a/f"),
        ("s3://team?endpoint=store.test:9000&s3ForcePathStyle=true", "https://store.test:9000/team/f"),
        ("s3://team?endpoint=store.test&disableSSL=true&s3ForcePathStyle=true", "http://store.test/team/f"),
        ("s3://team/a?awssdk=v2&endpoint=http://store.test&use_path_style=true", "http://store.test/team/a/f"),
    ],
)
def test_a_file_is_where_pulumi_would_put_it(aws, monkeypatch, backend, url):
    sent = []

    def answer(_, operation, request):
        sent.append(request["url"])
        return AWSResponse("", 200, {}, None), {}

    monkeypatch.setattr(Endpoint, "make_request", answer)
    S3StateFiles(backend).write("f", b"")
    assert sent == [url]


def test_a_listing_has_last_names_and_stamps(aws):
    aws.answers["ListObjectsV2"] = {"Contents": [{"Key": "a/locks/one.json", "ETag": "1"}]}
    assert S3StateFiles("s3://team/a").listing("locks") == {"one.json": "1"}


def test_only_a_missing_key_reads_as_no_file(aws):
    aws.answers["GetObject"] = Refusal("NoSuchKey")
    assert S3StateFiles("s3://team").read("f") is None
    aws.answers["GetObject"] = Refusal("NoSuchBucket")
    with pytest.raises(CloudError, match="s3:GetObject on team: NoSuchBucket"):
        S3StateFiles("s3://team").read("f")


def test_the_profile_in_the_address_is_the_one_used(aws):
    with pytest.raises(CloudError, match="nobody"):
        S3StateFiles("s3://team?profile=nobody").read("f")
