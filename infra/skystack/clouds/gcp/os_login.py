"""OS Login, under which a node takes keys only from the Google profiles of those who may log in."""

from skystack.clouds.common.http import Json
from skystack.clouds.gcp import identity, observer
from skystack.clouds.gcp.api import OS_LOGIN
from skystack.clouds.handler import Handler, Properties
from skystack.errors import CloudError
from skystack.system.reporting import Reporter

UNDECIDED = (
    "The project uses OS Login. Set gcp.os_login to true, which puts the cluster's key in your Google profile: whoever "
    "can read the cluster's state can then log in as you. Or set it to false, to turn OS Login off on the nodes."
)
# Seconds by which a key outlives its cluster's lifetime.
SPARE = 3600


def is_on(project: Json) -> bool:
    said = observer.metadata(project.get("commonInstanceMetadata", {})).get("enable-oslogin", "")
    return said.lower() in ("true", "1", "y", "yes")


class Login(Handler):
    """The cluster's key in the caller's profile. Inputs: project, publicKey, deadline. Outputs: user, keyName."""

    def create(self, inputs: Properties, reporter: Reporter) -> tuple[str, Properties]:
        owner, key = f"users/{identity.email()}", inputs["publicKey"].strip()
        expiry = {"expirationTimeUsec": str((int(inputs["deadline"]) + SPARE) * 10**6)} if inputs["deadline"] else {}
        asked = f"{owner}:importSshPublicKey"
        profile = OS_LOGIN.call("POST", asked, {"key": key, **expiry}, projectId=inputs["project"])["loginProfile"]
        accounts = sorted(profile.get("posixAccounts", ()), key=lambda account: not account.get("primary"))
        prints = [name for name, held in profile.get("sshPublicKeys", {}).items() if held["key"].strip() == key]
        if not (accounts and prints):
            raise CloudError(f"OS Login does not confirm a login and the cluster's key for {owner}.")
        return "login", inputs | {"user": accounts[0]["username"], "keyName": f"{owner}/sshPublicKeys/{prints[0]}"}

    def update(self, resource_id: str, state: Properties, inputs: Properties, reporter: Reporter) -> Properties:
        self.delete(resource_id, state, reporter)
        return self.create(inputs, reporter)[1]

    def delete(self, resource_id: str, state: Properties, reporter: Reporter) -> None:
        try:
            OS_LOGIN.remove(state["keyName"])
        except CloudError as error:
            # Only its owner may, and a teammate must be able to finish a teardown.
            reporter.warn(f"{state['keyName']} is left. Remove it with `gcloud compute os-login ssh-keys`. {error}")
