"""Repairs a workspace's state while no daemon can start."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from knockon.daemon.kept_settings import kept_settings
from knockon.daemon.lock import locked
from knockon.errors import KnockonError
from knockon.maintenance.repair.check import check_up, save_again
from knockon.maintenance.repair.rebuild import Repaired, put_in_place, repair
from knockon.schemas.settings.loading import load_config
from knockon.store.sqlite import DamagedError


@dataclass(frozen=True, slots=True, kw_only=True)
class Repairs:
    """What one repair did."""

    log: Repaired | None = None
    """`None` if it was sound."""
    saved_again: tuple[str, ...] = ()
    """Files whose damaged content was taken from the workspace."""


def repair_state(workspace: Path, folder: Path) -> Repairs:
    with locked(folder) as is_ours:
        if not is_ours:
            raise KnockonError("Knockon was started again. Run `knockon stop`, then repair again.")
        put_in_place(folder)
        repaired = None
        try:
            checkup = check_up(folder, is_locked=True)
        except DamagedError:
            load_current = partial(load_config, workspace, os.environ, {})
            config = kept_settings(folder, load_current) or load_current()
            repaired = repair(workspace, folder, config)
            checkup = check_up(folder, is_locked=True)
        saved = save_again(workspace, folder, checkup.unsaved)
        return Repairs(log=repaired, saved_again=tuple(saved))
