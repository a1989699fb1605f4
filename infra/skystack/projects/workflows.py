"""The files that `init --github` writes, and the commands that let a cloud trust them. See docs/github.md."""

import json
import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

import yaml

from skystack.errors import InputError
from skystack.files import git

TEMPLATES, TRUST = Path(__file__).with_name("github"), Path(__file__).with_name("trust")
APPLY, GPU_TEST, SWEEP = (f"workflows/skystack-{name}.yml" for name in ("apply", "gpu-test", "sweep"))
CONFIG = "skystack.yaml"
USUAL_ACTION = "./.github/skystack"
ACTION = re.compile(r"\./[\w./-]*|\w[\w.-]*/[\w./-]+@[\w./-]+", re.ASCII)
# Git allows more, but a workflow would read some of that as a pattern.
BRANCH = re.compile(r"\w[\w./@-]*")
RESTRICT = (
    "In the repository's Settings > Environments, restrict the environment skystack to the branch that is applied, "
    "normally the default branch. Until then, anyone who can push a branch has production's rights."
)
GITHUB_URL = re.compile(r"github\.com(?::\d+)?[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", re.ASCII)


@dataclass(frozen=True)
class Login:
    """How a job signs in to a cloud, with GitHub's own token and no stored key."""

    # A small GPU that the cloud has.
    gpu: str
    step: str
    # What the step needs besides when it runs a second time.
    again: str = ""
    # The variable that names the identity of the test's nodes, where the test may not make one.
    node_variable: str = ""


LOGINS = {
    "aws": Login(
        "L4",
        """\
uses: aws-actions/configure-aws-credentials@v6
with:
  role-to-assume: ${{ vars.SKYSTACK_AWS_ROLE }}
  aws-region: ${{ vars.SKYSTACK_AWS_REGION }}""",
        again="\n  unset-current-credentials: true",
    ),
    "azure": Login(
        "T4",
        """\
name: Name the identity, which skystack signs in to by itself
env:
  CLIENT: ${{ vars.SKYSTACK_AZURE_CLIENT }}
  TENANT: ${{ vars.SKYSTACK_AZURE_TENANT }}
  SUBSCRIPTION: ${{ vars.SKYSTACK_AZURE_SUBSCRIPTION }}
run: |
  printf '%s\\n' ARM_USE_OIDC=true "ARM_CLIENT_ID=$CLIENT" "ARM_TENANT_ID=$TENANT" \\
    "ARM_SUBSCRIPTION_ID=$SUBSCRIPTION" >> "$GITHUB_ENV\"""",
    ),
    "gcp": Login(
        "L4",
        """\
uses: google-github-actions/auth@v3
with:
  project_id: ${{ vars.SKYSTACK_GCP_PROJECT }}
  workload_identity_provider: ${{ vars.SKYSTACK_GCP_PROVIDER }}
  service_account: ${{ vars.SKYSTACK_GCP_ACCOUNT }}""",
        node_variable="SKYSTACK_GCP_NODE_ACCOUNT",
    ),
}


@dataclass(frozen=True)
class Existing:
    """What a workflow on disk says. A field is empty if the file is missing, or was edited so that it does not say."""

    branches: tuple[str, ...]
    clouds: tuple[str, ...]
    action: str | None

    @classmethod
    def read(cls, file: Path) -> "Existing":
        text, branches, action = _text(file), [], None
        with suppress(yaml.YAMLError, LookupError, TypeError):
            # This loader leaves `on` and 1.10 as text.
            workflow = yaml.load(text, yaml.BaseLoader)
            named = workflow["on"]["push"]["branches"]
            branches = [name for name in (named if isinstance(named, list) else [named]) if isinstance(name, str)]
            steps = workflow["jobs"]["apply"]["steps"]
            action = [str(step["uses"]) for step in steps if "with" in step and "extras" in step["with"]].pop()
        clouds = tuple(cloud for cloud in LOGINS if f"vars.SKYSTACK_{cloud.upper()}_" in text)
        return cls(tuple(branches), clouds, action if action and ACTION.fullmatch(action) else None)

    @property
    def branch(self) -> str | None:
        """The one branch that it names, unless that is a pattern."""
        return self.branches[0] if len(self.branches) == 1 and BRANCH.fullmatch(self.branches[0]) else None


@dataclass(frozen=True)
class Workflows:
    # The top of the repository, and the project's folder within it.
    top: Path
    inside: str
    action: str
    cloud: str
    branch: str

    @classmethod
    def of(cls, project: Path, action: str | None, cloud: str | None, branch: str | None) -> "Workflows":
        """Checks what was given, and fills in the rest, first from an existing workflow. Raises InputError."""
        root = project.resolve()
        top = git.find_root(root) or root
        existing = Existing.read(top / ".github" / APPLY)
        action = (existing.action or USUAL_ACTION) if action is None else action
        cloud = (cloud or next(iter(existing.clouds), "aws")).lower()
        if not ACTION.fullmatch(action):
            raise InputError(f"--action: expected OWNER/REPO@REF, or ./PATH within the repository, found {action!r}.")
        if cloud not in LOGINS:
            raise InputError(f"--cloud: the workflows can sign in to {', '.join(LOGINS)}, and not to {cloud!r}.")
        inside = str(root.relative_to(top))
        if "${{" in inside or not inside.isprintable():
            raise InputError(f"{inside!r}: a workflow cannot name this folder. Choose a plainer name.")
        branch = (existing.branch or _default_branch(top)) if branch is None else branch
        if not BRANCH.fullmatch(branch):
            raise InputError(f"--branch: expected a name of letters, digits and . / @ - _, found {branch!r}.")
        return cls(top, inside, action, cloud, branch)

    def files(self) -> dict[Path, str]:
        """The text of each file by its path."""
        login = LOGINS[self.cloud]
        node = login.node_variable
        node_flag = f'--config "{self.cloud}.remote_identity=${{NODE_ACCOUNT:?Set the variable {node}}}"'
        words = {
            "ACTION": self.action,
            "BRANCH": json.dumps(self.branch, ensure_ascii=False),
            "CLOUD": self.cloud,
            "GPU": login.gpu,
            "LOGIN": indent(login.step, " " * 8).lstrip(),
            "NODEENV": f"\n          NODE_ACCOUNT: ${{{{ vars.{node} }}}}" if node else "",
            "NODEFLAG": f" \\\n            {node_flag}" if node else "",
            "NODEVARIABLE": f", {node}" if node else "",
            "RELOGIN": indent(login.step + login.again, " " * 8).lstrip(),
            "PROJECT": json.dumps(f"./{self.inside}".removesuffix("/."), ensure_ascii=False),
            "SUBMODULES": str(self.action.startswith("./")).lower(),
            "VARIABLES": ", ".join(re.findall(r"vars\.(\w+)", login.step)),
        }
        return {
            self.path(file.relative_to(TEMPLATES)): re.sub("__([A-Z]+)__", lambda m: words[m[1]], file.read_text())
            for file in sorted(TEMPLATES.rglob("*.y*ml"))
        }

    def path(self, name: str | Path) -> Path:
        return Path(os.path.relpath(self.top), ".github", name)

    def differing(self) -> list[Path]:
        """The files whose text on disk is another. The config file is left out, since no flag changes it."""
        return [path for path, text in self.files().items() if path != self.path(CONFIG) and _text(path) != text]

    def signs_in_to_cloud(self) -> bool:
        """Whether each workflow on disk that signs in does so to this cloud."""
        return all(self.cloud in Existing.read(self.path(name)).clouds for name in (APPLY, GPU_TEST, SWEEP))

    def trust_script(self) -> str:
        """The commands with which an admin lets the cloud trust this repository's two environments, and no other."""
        origin = GITHUB_URL.search(_ask(self.top, "config", "--get", "remote.origin.url"))
        docs = f"{self.action}/docs" if self.action.startswith("./") else "PATH/TO/skystack/docs"
        return f"""\
set -eu
repository=$(gh api repos/{origin[1] if origin else "OWNER/REPO"} --jq .full_name)
docs={shlex.quote(docs)}
# Repositories made since 15 July 2026 name themselves in this form.
immutable=$(gh api "repos/$repository" --jq '"\\(.owner.login)@\\(.owner.id)/\\(.name)@\\(.id)"')
repository_id=${{immutable##*@}}
{(TRUST / f"{self.cloud}.sh").read_text()}echo "{RESTRICT}"
"""


def _default_branch(top: Path) -> str:
    """Returns that of origin, or else the only branch. Raises InputError: a guess could deploy unreviewed work."""
    if not git.find_root(top):
        return "main"
    if remote := _ask(top, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    refs = _ask(top, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes").split()
    # A branch without a commit is not listed.
    refs += _ask(top, "symbolic-ref", "--quiet", "HEAD").split()
    names = sorted({re.sub("^refs/(heads|remotes/[^/]+)/", "", ref) for ref in refs} - {"HEAD"})
    fetched = _ask(top, "config", "--get-all", "remote.origin.fetch")
    if fetched and "refs/heads/*" not in fetched and "refs/*" not in fetched:
        reason = "this clone fetches only some of origin's branches"
    elif len(names) == 1:
        return names[0]
    elif names:
        reason = f"it has {len(names)} branches ({', '.join(names[:5])}{', ...' if names[5:] else ''})"
    else:
        reason = "it has no branch"
    raise InputError(
        f"Cannot tell the default branch of {top}: origin/HEAD is not set, and {reason}. "
        "Name the branch whose pushes are to be applied with --branch NAME."
    )


def _text(file: Path) -> str:
    """Empty if the file cannot be read."""
    with suppress(OSError):
        return file.read_text(errors="replace")
    return ""


def _ask(top: Path, *words: str) -> str:
    """What git says. Nothing outside a repository."""
    return os.fsdecode(git.run(top, "-C", str(top), *words)).strip() if git.find_root(top) else ""
