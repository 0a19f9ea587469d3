"""Which files hold credentials, and what those are."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from knockon.store.redact import dotenv_variables, is_dotenv, secret_file_values
from knockon.workspace.ignore import Ignores, compile_patterns

_CREDENTIAL_NAMES = frozenset(
    {".netrc", "_netrc", ".pypirc", ".npmrc", ".pgpass", ".git-credentials", ".envrc"}
    | {"id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"}
)
_DOUBTFUL_NAMES = frozenset({"credentials", "credentials.json", "secrets.toml", ".secrets"})
_DOUBTFUL_ENDINGS = (".pem", ".key", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".env")
_TEMPLATE_ENDINGS = (".example", ".sample", ".template", ".dist")


def may_be_secret(path: str) -> bool:
    """Whether the file is named as credentials are, tracked or not."""
    name = path.rpartition("/")[2]
    return name in _CREDENTIAL_NAMES | _DOUBTFUL_NAMES or name.endswith(_DOUBTFUL_ENDINGS)


def secret_filter(root: Path, opted_in: Sequence[str]) -> Callable[[str], bool]:
    """Whether mirrors go without the file at a path. The first answer for a path stands.

    Mirrors never ask about a folder, so one named `.env` comes along.
    """
    allowed = compile_patterns(opted_in, setting="mirror.secrets")
    ignores = Ignores(root.resolve())

    @cache
    def decide(path: str, credential: bool) -> bool:
        if allowed.match_file(path):
            return False
        if path == ".env":
            return True
        if credential and "/" not in path:
            return not ignores.tracked(path)
        return ignores.ignored(path)

    def withheld(path: str) -> bool:
        name = path.rpartition("/")[2]
        credential = name in _CREDENTIAL_NAMES or (
            name.startswith(".env.") and not name.endswith(_TEMPLATE_ENDINGS)
        )
        doubtful = name in _DOUBTFUL_NAMES or name.endswith(_DOUBTFUL_ENDINGS)
        return (credential or doubtful) and decide(path, credential)

    return withheld


def holds_secrets(path: str) -> bool:
    return is_dotenv(path) or may_be_secret(path)


def secrets_in(path: str, content: bytes) -> list[tuple[str, str]]:
    """What the redactor is to learn from a file that `holds_secrets`."""
    read = dotenv_variables if is_dotenv(path) else secret_file_values
    return read(content)
