"""The state of all accounts, and the answer to each call. moto's state is global: one Cloud at a time in a process."""

import os
import threading
from unittest import mock
from xml.etree import ElementTree

from moto import settings
from moto.core.base_backend import BackendDict
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.request import Request
from moto.core.responses import ActionResult, EmptyResult, PaginatedResult
from moto.ec2.models import ec2_backends
from moto.iam.exceptions import NotFoundException
from moto.iam.models import iam_backends
from moto.iam.responses import IamResponse
from moto.s3.models import s3_backends
from moto.sts.responses import TokenResponse

from support.rig import fabric, faults, images
from support.rig.ec2 import Ec2, NoCapacityError, Quirks
from support.rig.fleet import Fleet
from support.rig.regions import Region
from support.rig.sandbox import Sandbox
from support.rig.wire import Answer, Call, json_answer, refusal

GENEROUS_QUOTA = 1024.0


class Cloud:
    def __init__(self, sandbox: Sandbox) -> None:
        settings.EC2_ENABLE_INSTANCE_TYPE_VALIDATION = True
        settings.ENABLE_AMI_VALIDATION = settings.ENABLE_KEYPAIR_VALIDATION = True
        # moto is not safe for threads.
        self.lock = threading.RLock()
        self.fleet = Fleet(sandbox, self.lock)
        self.quotas: dict[tuple[str, str], float] = {}
        self.image_release = 0
        self._regions: dict[tuple[str, str], Region] = {}

    def region(self, account: str, name: str) -> Region:
        with self.lock:
            if (account, name) not in self._regions:
                # moto's own thousand images take seconds to load.
                with mock.patch.dict(os.environ, MOTO_EC2_LOAD_DEFAULT_AMIS="false"):
                    self._regions[account, name] = Region(ec2_backends[account][name])
            return self._regions[account, name]

    def answer(self, call: Call, request: Request, quirks: Quirks) -> Answer:
        with self.lock:
            if self.fleet.closed:
                raise ConnectionError
            if call.action == "GetServiceQuota":
                return self._quota(call)
            if simulated := faults.simulation(call, ["*"]):
                return simulated
            if call.action == "DeleteResource":
                return fabric.delete_by_cloud_control(call, self.fleet.instances[call.by_instance])
            if call.action == "GetParameter":
                return self._parameter(call)
            try:
                status, headers, body = self._ask_moto(call, request, quirks)
            except NoCapacityError as error:
                return faults.shortage(call, *error.args)
        return Answer(status, dict(headers), body.encode() if isinstance(body, str) else body or b"")

    def inventory(self) -> set[str]:
        with self.lock:
            found = {
                f"{account} {name} {item}"
                for (account, name), region in self._regions.items()
                for item in region.inventory()
            }
            for account in list(iam_backends):
                iam = iam_backends[account]["aws"]
                found |= {f"{account} role {role.name}" for role in iam.roles.values()}
                found |= {f"{account} profile {profile.name}" for profile in iam.instance_profiles.values()}
            for account in list(s3_backends):
                found |= {f"{account} bucket {bucket}" for bucket in s3_backends[account]["aws"].buckets}
            return found

    def close(self) -> None:
        with self.lock, mock.patch.dict(os.environ, MOTO_EC2_LOAD_DEFAULT_AMIS="false"):
            self.fleet.closed = True
            BackendDict.reset()

    def _ask_moto(self, call: Call, request: Request, quirks: Quirks) -> tuple[int, dict[str, str], str | bytes]:
        match call.service:
            case "ec2":
                return Ec2(self.region(call.account, call.region), self.fleet, quirks)._dispatch(request)
            case "iam":
                return _Iam.dispatch(request)
            case "sts":
                return TokenResponse.dispatch(request)
        answer = BotocoreStubber().process_request(request)
        if call.action == "CreateBucket" and answer[0] == 200:
            # moto drops the tags that come with a new bucket.
            tags = ElementTree.fromstring(request.data or "<none/>").iterfind(".//{*}Tag")
            pairs = {tag.findtext("{*}Key"): tag.findtext("{*}Value") for tag in tags}
            s3_backends[call.account]["aws"].put_bucket_tagging(call.params["Bucket"], pairs)
        return answer

    def _quota(self, call: Call) -> Answer:
        value = self.quotas.get((call.region, call.params["QuotaCode"]), GENEROUS_QUOTA)
        return json_answer({"Quota": {**call.params, "Value": value, "Unit": "None", "Adjustable": True}})

    def _parameter(self, call: Call) -> Answer:
        if not (family := images.FAMILIES.get(name := call.params["Name"])):
            return refusal("ssm", "ParameterNotFound", "")
        image = images.publish(self.region(call.account, call.region).backend, family, self.image_release)
        parameter = {"Name": name, "Type": "String", "Value": image, "Version": self.image_release + 1}
        return json_answer({"Parameter": parameter})


class _Iam(IamResponse):
    def list_instance_profiles(self) -> ActionResult:
        prefix = self._get_param("PathPrefix", "/")
        profiles = [profile for profile in self.backend.get_instance_profiles() if profile.path.startswith(prefix)]
        return PaginatedResult({"InstanceProfiles": profiles})

    def remove_role_from_instance_profile(self) -> ActionResult:
        profile, name = (
            self.backend.get_instance_profile(self._get_param("InstanceProfileName")),
            self._get_param("RoleName"),
        )
        # moto crashes where AWS refuses.
        if all(role.name != name for role in profile.roles):
            raise NotFoundException(f"The role with name {name} cannot be found.")
        profile.delete_role(name)
        return EmptyResult()
