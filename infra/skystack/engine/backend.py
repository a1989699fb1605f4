"""Where Pulumi keeps state: the user's own backend, or else a private one under skystack's home."""

import json
import os
import pwd
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skystack.compiler.project import NAME, Project
from skystack.errors import EngineError, InputError
from skystack.system import home

PASSPHRASE, PASSPHRASE_FILE = "PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"
SECRETS_PROVIDER = "SKYSTACK_SECRETS_PROVIDER"
# Tells the program and the plugin which organisation of Pulumi Cloud their stack is in.
ORGANIZATION = "SKYSTACK_ENGINE_ORGANIZATION"
# Where the stacks are in a backend that is a folder or a bucket.
STACKS = f".pulumi/stacks/{NAME}"


def _own_folder() -> Path:
    return home.location() / "state"


def stack_in(file: str) -> str | None:
    """Returns the stack whose checkpoint has this file name, or None for a backup or an attributes file."""
    name = file.removesuffix(".gz").removesuffix(".zst")
    return name.removesuffix(".json") if name.endswith(".json") else None


def pulumi_home() -> Path:
    try:
        # Pulumi asks the password database for the user's home, whatever HOME says.
        return Path(os.environ.get("PULUMI_HOME") or f"{pwd.getpwuid(os.getuid()).pw_dir}/.pulumi")
    except KeyError:
        return Path.home() / ".pulumi"


def _logged_in_url() -> str | None:
    """Returns the backend of the last `pulumi login`, if there was one."""
    folder = os.environ.get("PULUMI_CREDENTIALS_PATH") or pulumi_home()
    try:
        credentials = json.loads(Path(folder, "credentials.json").read_bytes())
        if "$pulumiSecureStore" not in credentials:
            return str(credentials["current"])
    except (OSError, ValueError, KeyError):
        return "https://api.pulumi.com" if os.environ.get("PULUMI_ACCESS_TOKEN") else None
    # The file is encrypted, so only Pulumi can read it.
    from skystack.engine import login

    return login.current_backend()


@dataclass(frozen=True)
class Backend:
    # For Pulumi Cloud it ends in `#ORGANISATION`, since each organisation has stacks of its own.
    url: str

    @classmethod
    def current(cls) -> "Backend":
        """Returns the backend that plain `pulumi` would use here."""
        return cls.configured().with_default_organization()

    @classmethod
    def configured(cls, project: Project | None = None) -> "Backend":
        """Returns the same as `current`, but without asking Pulumi Cloud for the organisation."""
        project = project or Project.around(Path.cwd())
        url = os.environ.get("PULUMI_BACKEND_URL") or project.backend_url or _logged_in_url()
        return cls.at(url, project) if url else cls(f"file://{_own_folder()}")

    @classmethod
    def at(cls, url: str, project: Project) -> "Backend":
        if url.startswith("file://"):
            # skystack runs Pulumi in other folders than this one.
            path, mark, query = url.removeprefix("file://").partition("?")
            url = f"file://{os.path.normpath(project.root / os.path.expanduser(path))}{mark}{query}"
        return cls(url)

    @property
    def is_pulumi_cloud(self) -> bool:
        return self.url.startswith(("https://", "http://"))

    @property
    def organization(self) -> str:
        """The Pulumi Cloud organisation. Empty for other backends, and where Pulumi's default applies."""
        return self.url.partition("#")[2] if self.is_pulumi_cloud else ""

    @property
    def login_url(self) -> str:
        return self.url.removesuffix(f"#{self.organization}") if self.organization else self.url

    def is_same(self, other: "Backend") -> bool:
        """Whether both are the same service, bucket or folder, whatever their options."""
        return self.login_url.partition("?")[0].rstrip("/") == other.login_url.partition("?")[0].rstrip("/")

    def within(self, organization: str) -> "Backend":
        return Backend(f"{self.login_url}#{organization}")

    def with_default_organization(self) -> "Backend":
        if self.is_pulumi_cloud and not self.organization:
            from skystack.engine import login

            # The next read of the backend fails in the same way, and reports it.
            with suppress(EngineError):
                return self.within(os.environ.get(ORGANIZATION) or login.default_organization(self.url))
        return self

    def full_name(self, stack: str) -> str:
        """Returns the stack's name as Pulumi's `--stack` takes it."""
        return f"{self.organization}/{NAME}/{stack}" if self.organization else stack

    @property
    def folder(self) -> Path | None:
        is_file = self.url.startswith("file://")
        return Path(self.url.removeprefix("file://").partition("?")[0]) if is_file else None

    @property
    def is_own(self) -> bool:
        """Whether this is the private backend in skystack's home."""
        return self.folder == _own_folder()

    def own_stacks(self) -> list[str]:
        """Lists the stacks of skystack's own backend, whose layout is known, without starting Pulumi."""
        return sorted({stack for file in (_own_folder() / STACKS).glob("*") if (stack := stack_in(file.name))})

    def own_checkpoint(self, stack: str) -> bytes | None:
        """Reads a stack's checkpoint in skystack's own backend. Returns None unless it is a plain, intact file."""
        file = _own_folder() / STACKS / f"{stack}.json"
        if not self.is_own or Path(f"{file}.gz").exists() or Path(f"{file}.zst").exists():
            return None
        try:
            return None if self._empty_attributes(stack) else file.read_bytes()
        except OSError:
            return None

    def delete_backups(self, stack: str) -> None:
        """Deletes what Pulumi leaves of a removed stack in skystack's own backend. A shared backend keeps it."""
        if not self.is_own:
            return
        base = _own_folder() / ".pulumi"
        for kind in "history", "backups", "locks/organization":
            shutil.rmtree(base / kind / NAME / stack, ignore_errors=True)
        for file in (_own_folder() / STACKS).glob(f"{stack}.json.*"):
            if re.fullmatch(r"(\.gz|\.zst)?(\.bak)?(\.attrs)?(\.\w+\.tmp)?", file.name.removeprefix(f"{stack}.json")):
                file.unlink(missing_ok=True)

    def delete_empty_attributes(self, stack: str) -> bool:
        """Deletes a checkpoint's empty attribute files, and returns whether there were any.

        A run that is killed while it saves leaves this optional file empty, and Pulumi then cannot read the state.
        """
        for file in (empty := self._empty_attributes(stack)):
            file.unlink(missing_ok=True)
        return bool(empty)

    def _empty_attributes(self, stack: str) -> list[Path]:
        files = (self.folder / STACKS).glob(f"{stack}.json*.attrs") if self.folder else ()
        return [file for file in files if file.is_file() and not file.stat().st_size]

    def variables(self) -> dict[str, str | None]:
        """Returns the environment variables that Pulumi needs for this backend. None is one that must be unset."""
        if not self.is_own:
            return {"PULUMI_BACKEND_URL": self.login_url}
        home.folder("state")
        passphrase = home.location() / "passphrase"
        if not passphrase.exists():
            if self.own_stacks() and not passphrase.exists():
                raise EngineError(f"{passphrase} is missing, and the stacks in {self.folder} need it.")
            home.write_once(passphrase, os.urandom(32).hex())
        return {"PULUMI_BACKEND_URL": self.url, PASSPHRASE_FILE: str(passphrase), PASSPHRASE: None}

    def secrets_provider(self) -> str:
        """Returns a new stack's secrets provider. Teammates could not read one with a generated passphrase."""
        if self.is_own:
            return "passphrase"
        if provider := os.environ.get(SECRETS_PROVIDER):
            return provider
        if self.is_pulumi_cloud or PASSPHRASE in os.environ or os.environ.get(PASSPHRASE_FILE):
            return "default"
        raise InputError(
            f"The backend {self.url} needs a passphrase that all its users share. "
            f"Set {PASSPHRASE} or {PASSPHRASE_FILE}, or name a key in {SECRETS_PROVIDER}."
        )
