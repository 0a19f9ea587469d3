"""Which files hold credentials. Copies, diffs, blame and the log all go by this one list."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from knockon.workspace.ignore import Ignores, compile_patterns


def _named(*patterns: str) -> re.Pattern[str]:
    """A pattern for these names in any folder and any case, and for their backups."""
    backup = r"(?:~|[._-](?:bak|backup|old|orig|new|save|tmp|copy|local|\d+))?"
    return re.compile(rf"(?:^|/)(?:{'|'.join(patterns)}){backup}\Z", re.IGNORECASE)


_DOTENV = (r"\.env(?:\.[^/]*)?", r"\.envrc", r"\.dev\.vars")
_LOGINS = (r"[._]netrc", r"\.authinfo", r"\.pgpass", r"pgpass\.conf")
_KEYS = (r"id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][\w-]*)?", r"\.vault[_-](?:token|pass(?:word)?)")
_OTHER_CREDENTIALS = (
    r"\.(?:npmrc|pypirc|git-credentials|my\.cnf|pg_service\.conf|s3cfg|boto|dockercfg)",
    r"\.docker/config\.json",
    r"\.kube/config",
)
# Projects also give these names to files that hold no secret, such as certificates and fixtures.
_DOUBTFUL_DOTENV = (r"[^/]*\.env",)
_DOUBTFUL_KEYS = (r"[^/]*\.(?:pem|key|p8|p12|pfx|jks|keystore|ppk)",)
_DOUBTFUL_OTHERS = (
    r"\.?(?:credentials|secrets)\.(?:json|toml|ya?ml|ini|tfrc\.json)",
    r"credentials|\.secrets|\.htpasswd|kubeconfig",
    r"(?:client_secret|service[_-]account)[^/]*\.json",
    r"[^/]*\.tf(?:vars|state)",
)
_TEMPLATE_ENDINGS = (".example", ".sample", ".template", ".dist")

_CERTAIN_NAMES = (*_DOTENV, *_LOGINS, *_KEYS, *_OTHER_CREDENTIALS)
_CERTAIN = _named(*_CERTAIN_NAMES)
_ANY = _named(*_CERTAIN_NAMES, *_DOUBTFUL_DOTENV, *_DOUBTFUL_KEYS, *_DOUBTFUL_OTHERS)
_ANY_DOTENV = _named(*_DOTENV, *_DOUBTFUL_DOTENV)
_ANY_LOGINS = _named(*_LOGINS)
_ANY_KEY = _named(*_KEYS, *_DOUBTFUL_KEYS)


def is_secret_file(path: str) -> bool:
    """Whether the file is named as credentials are, tracked or not."""
    return _matches(_ANY, path)


def is_certainly_secret(path: str) -> bool:
    """Whether the file has a name that nothing but credentials has."""
    return _matches(_CERTAIN, path)


def is_dotenv(path: str) -> bool:
    """Whether the file holds real settings, as `.env.local` does and `.env.example` does not."""
    return _matches(_ANY_DOTENV, path)


def is_login_list(path: str) -> bool:
    """Whether the file lists hosts with their users and passwords, as `.netrc` does."""
    return _matches(_ANY_LOGINS, path)


def is_key_file(path: str) -> bool:
    """Whether all of the file is the secret, with no names or settings around it."""
    return _matches(_ANY_KEY, path)


def is_template(path: str) -> bool:
    """Whether the file is one that users copy to make their own, such as `.env.example`."""
    return path.endswith(_TEMPLATE_ENDINGS)


def _matches(names: re.Pattern[str], path: str) -> bool:
    # Every path of a snapshot comes by here, so the search begins as late as it can.
    name_at = path.rfind("/")
    in_hidden_folder = path.endswith(("/config", "/config.json"))
    found = names.search(path) if in_hidden_folder else names.match(path, max(name_at, 0))
    return found is not None and not is_template(path)


def secret_filter(root: Path, opted_in: Sequence[str]) -> Callable[[str], bool]:
    """Whether mirrors go without the file at a path. The first answer for a path stands.

    Mirrors never ask about a folder, so one named `.env` comes along.
    """
    allowed = compile_patterns(opted_in, setting="mirror.secrets")
    ignores = Ignores(root.resolve())

    @cache
    def decide(path: str) -> bool:
        if allowed.match_file(path):
            return False
        if path == ".env":
            return True
        if is_certainly_secret(path) and "/" not in path:
            return not ignores.tracked(path)
        return ignores.ignored(path)

    return lambda path: is_secret_file(path) and decide(path)
