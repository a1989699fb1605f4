"""`Pulumi.<cluster>.yaml`. skystack owns three of its keys and leaves the rest, comments included, alone."""

import io
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, LiteralScalarString

from skystack.compiler.codec import decode, encode
from skystack.compiler.spec import FORMAT, ClusterSpec, Consent
from skystack.errors import InputError, did_you_mean
from skystack.system import home
from skystack.task import document
from skystack.task.input_files import read_text

SPEC, CONSENT, REVIVAL = "skystack:spec", "skystack:replace", "skystack:revive"

SECRET, WAIT = "skystack:secret.", "skystack:wait"
# With the secrets, all of skystack's config in a project's stack.
KEYS = (SPEC, CONSENT, REVIVAL, WAIT)


def _in_full(key: str) -> str:
    return key if ":" in key else f"skystack:{key}"


def check_config(config: document.Value, secrets: Collection[str]) -> None:
    """Raises InputError for a mistake in what people write into a stack file's config."""
    for key, value in config.entries().items():
        if problem := key_problem(key, config.entries(), secrets):
            value.fail(problem)
        if _in_full(key) == WAIT and not (value.is_map and "secure" in value.entries()):
            value.boolean()


def unused_secrets(given: Collection[str], secrets: Collection[str]) -> tuple[str, ...]:
    """Returns a warning for each of a stack's config keys that is a secret which its task does not declare."""
    stored = (key.removeprefix(SECRET) for key in map(_in_full, given) if key.startswith(SECRET))
    advice = "Add it to the task's `secrets`, or remove it from the stack file."
    return tuple(
        f"The task has no secret {name}, so no node gets it. {advice}" for name in stored if name not in secrets
    )


def key_problem(key: str, given: Collection[str], secrets: Collection[str]) -> str | None:
    """Returns what is wrong with one of the `given` keys of a stack's config. Other namespaces are the user's."""
    namespace, _, name = _in_full(key).partition(":")
    known = [one.removeprefix("skystack:") for one in (*KEYS, *(SECRET + secret for secret in secrets))]
    if namespace != "skystack":
        is_mistyped = name in known and did_you_mean(namespace, ["skystack"])
        return f"unknown key. Did you mean skystack:{name}?" if is_mistyped else None
    if name in known:
        return None
    if name.startswith("secret."):
        # A secret may be stored before its task names it, or after. It is a typo only if it resembles a missing one.
        missing = [secret for secret in secrets if SECRET + secret not in map(_in_full, given)]
        near = did_you_mean(name.removeprefix("secret."), missing)
        return f"the task has no such secret.{near}" if near else None
    advice = " A cluster is set in its task file. For your own program, use another namespace, as in `app:key`."
    return "unknown key." + (did_you_mean(name, known) or advice)


def decode_spec(data: object, place: str) -> ClusterSpec:
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{place}: has format {version}, and this skystack reads {FORMAT}. Upgrade skystack.")
    return decode(ClusterSpec, data, place)


def round_trip_yaml() -> YAML:
    """Returns a reader and writer that keeps a file's comments and quotes."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 20
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


class StackFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._yaml = round_trip_yaml()
        self._text = text = read_text(path) if path.exists() else ""
        try:
            self.settings = self._yaml.load(text) or {}
        except MarkedYAMLError as error:
            raise InputError(document.explain_syntax_error(error, text, str(path))) from None
        except YAMLError:
            raise InputError(f"{path}: not valid YAML: it has a control character.") from None
        except RecursionError:
            raise InputError(f"{path}: is nested too deep for a stack file.") from None
        if not isinstance(self.settings, dict) or not isinstance(self.settings.get("config") or {}, dict):
            raise InputError(f"{path}: is not a Pulumi stack file.")
        self.config: dict[str, Any] = self.settings.get("config") or {}

    @property
    def spec(self) -> ClusterSpec | None:
        return decode_spec(self.config[SPEC], f"{self.path}: {SPEC}") if SPEC in self.config else None

    @property
    def consent(self) -> Consent | None:
        data = self.config.get(CONSENT)
        return None if data is None else decode(Consent, data, f"{self.path}: {CONSENT}")

    @property
    def revival(self) -> str | None:
        """The life of the cluster that may be made again after it has ended."""
        return str(self.config[REVIVAL]) if self.config.get(REVIVAL) else None

    def check(self, secrets: Collection[str]) -> None:
        """Raises InputError for a mistake in the config as it was read, given the task's secrets."""
        if self.config:
            check_config(document.parse(self._text, os.path.relpath(self.path))[0].entries()["config"], secrets)

    def set(self, key: str, value: object) -> None:
        if value is None:
            self.config.pop(key, None)
        else:
            self.config[key] = styled(encode(value))
        self.settings["config"] = self.config

    def save(self, mode: int = 0o666) -> None:
        text = io.StringIO()
        self._yaml.dump(self.settings, text)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        home.write_atomically(self.path.resolve(), text.getvalue(), mode)


def styled(value: Any) -> Any:
    """Prepares a value for YAML: keys in Pulumi's order, scripts as blocks, and ambiguous text in quotes."""
    if isinstance(value, dict):
        return {key: styled(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [styled(item) for item in value]
    if not isinstance(value, str):
        return value
    if "\n" in value and not value[0].isspace() and value.replace("\n", "").replace("\t", "").isprintable():
        return LiteralScalarString(value)
    is_word = value[:1].isalpha() and value.isprintable()
    is_keyword = value.lower() in ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
    return value if is_word and not is_keyword else DoubleQuotedScalarString(value)
