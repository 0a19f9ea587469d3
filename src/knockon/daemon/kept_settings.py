"""The settings that a daemon leaves in the state folder for the next one, without secrets."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from knockon.client.state_folder import split_password
from knockon.errors import KnockonError
from knockon.files import save_cache
from knockon.schemas.settings.root import Config
from knockon.store.redact import MARK, Redactor, is_credential

FILE = "config.json"
_ADDRESSES = (("mqtt", "url"), ("otlp", "endpoint"))

Place = tuple[str, ...]


def keep_settings(folder: Path, config: Config) -> None:
    exact = config.model_dump(mode="json")
    kept = _map_texts(exact, _without_secrets)
    # These protect files and only name things. With a mark in them they would match nothing.
    kept["snapshots"] = exact["snapshots"]
    for rule, shown in zip(exact["gate"]["rules"], kept["gate"]["rules"], strict=True):
        if rule["decision"] != "allow":
            shown.update(tool=rule["tool"], path=rule["path"])
            shown["command"] = shown["command"] and shown["command"].replace(MARK, "*")
    save_cache(folder / FILE, json.dumps(kept).encode())


def kept_settings(folder: Path, load_current: Callable[[], Config]) -> Config | None:
    """The last daemon's settings, if they can be read.

    A setting that had a secret gets it from the current settings, if they differ in nothing else.
    """
    current: dict[Place, str] = {}
    with contextlib.suppress(KnockonError):
        _map_texts(load_current().model_dump(mode="json"), current.setdefault)

    def restore(place: Place, kept: str) -> str:
        text = current.get(place, kept)
        return text if _without_secrets(place, text) == kept else kept

    try:
        kept = _map_texts(json.loads((folder / FILE).read_bytes()), restore)
        return Config.model_validate_json(json.dumps(kept))
    except (OSError, ValueError):
        return None


def lacking_secrets(config: Config) -> list[str]:
    """The names of the settings whose secrets `kept_settings` could not get back."""
    texts: dict[Place, str] = {}
    _map_texts(config.model_dump(mode="json"), texts.setdefault)
    return [".".join(place) for place, text in texts.items() if MARK in text]


def _without_secrets(place: Place, text: str) -> str:
    if place in _ADDRESSES:
        return split_password(text)[0]
    if place[-2:-1] in (("env",), ("options",)) and is_credential(place[-1], text):
        return MARK
    return Redactor().text(text)


def _map_texts(value: Any, change: Callable[[Place, str], str], place: Place = ()) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(each, change, (*place, key)) for key, each in value.items()}
    if isinstance(value, list):
        return [_map_texts(each, change, (*place, str(n))) for n, each in enumerate(value)]
    return change(place, value) if isinstance(value, str) else value
