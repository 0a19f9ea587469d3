"""The other working trees of a workspace's repository, and what has become of the work in one."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from knockon.files import status_of
from knockon.workspace.git.repository import Repository, read_text, run_git

_MAX_COMMITS = 200


def other_worktrees(workspace: Path) -> dict[str, Path]:
    """By each one's top, the folder there that answers to the workspace. Git is not run."""
    repository = Repository.around(workspace)
    if repository is None:
        return {}
    try:
        names = sorted(os.listdir(f"{repository.common}/worktrees"))
    except OSError:
        return {}
    tops = [repository.common.parent] if repository.common.name == ".git" else []
    for name in names:
        private = f"{repository.common}/worktrees/{name}"
        # The pointer may be relative, and outlives a worktree that was deleted by hand.
        pointer = os.path.join(private, read_text(f"{private}/gitdir"))
        if os.path.isfile(pointer):
            tops.append(_real_folder(pointer))
    inside = workspace.relative_to(repository.top)
    return {str(top): top / inside for top in tops if top != repository.top}


@lru_cache(256)
def _real_folder(file: str) -> Path:
    return Path(os.path.realpath(file)).parent


@lru_cache(256)
def in_main_worktree(folder: Path) -> Path | None:
    """The same folder in the repository's main working tree, if this one is in a linked worktree.

    A new worktree has only what git tracks, so it borrows its installed packages from there.
    """
    repository = Repository.around(folder)
    if repository is None or repository.private == repository.common:
        return None
    if repository.common.name != ".git":
        return None
    return repository.common.parent / folder.relative_to(repository.top)


def innermost(path: str, folders: Iterable[str]) -> str | None:
    """The deepest of `folders` that holds `path`. One worktree often lies inside another."""
    around = (each for each in folders if f"{path}/".startswith(each.rstrip("/") + "/"))
    return max(around, key=len, default=None)


def identity_of(worktree: Path) -> tuple[int, int] | None:
    """What tells a worktree from an earlier one at the same path. `None` once it is removed."""
    repository = Repository.around(worktree) if worktree.is_dir() else None
    if repository is None:
        return None
    marker = status_of(repository.top / ".git")
    if marker is None:
        return None
    is_linked = repository.private != repository.common
    return marker.st_ino, marker.st_mtime_ns if is_linked else 0


def was_made_since(worktree: Path, time_s: float) -> bool:
    born = identity_of(worktree)
    return born is not None and born[1] >= time_s * 1e9


def head_of(worktree: Path) -> tuple[str, str]:
    """Its commit, and the full name of its branch if it is on one."""
    repository = Repository.around(worktree)
    if repository is None:
        return "", ""
    if repository.uses_reftable:
        return repository.resolve("HEAD"), repository.ask("symbolic-ref", "--quiet", "HEAD")
    _, _, branch = read_text(f"{repository.private}/HEAD").partition("ref: ")
    return repository.resolve("HEAD"), branch


def has_new_work(worktree: Path) -> bool:
    """Whether its files or its HEAD have changed since it was made."""
    commits = (run_git(worktree, "reflog", "--format=%H") or b"").split()
    return len(set(commits)) > 1 or _has_uncommitted(worktree)


def holds_unmerged(worktree: Path, workspace: Path) -> bool:
    """Whether it has anything that the workspace's HEAD lacks. If git cannot say, it may."""
    return _has_uncommitted(worktree) or not _is_merged(workspace, head_of(worktree)[0])


def left_unmerged(workspace: Path, commit: str, branch: str) -> bool:
    """Whether a removed worktree's commits live on in some branch or tag, but not in HEAD."""
    tip = run_git(workspace, "rev-parse", "--quiet", "--verify", branch) if branch else None
    commit = tip.decode().strip() if tip else commit
    if not commit or _is_merged(workspace, commit):
        return False
    return run_git(workspace, "for-each-ref", "--count=1", f"--contains={commit}") != b""


def _has_uncommitted(worktree: Path) -> bool:
    return run_git(worktree, "status", "--porcelain", "--untracked-files=normal", ".") != b""


def _is_merged(workspace: Path, commit: str) -> bool:
    """Whether HEAD has the commit's work: as it is, squashed, or with each commit made anew."""
    base = (run_git(workspace, "merge-base", commit, "HEAD") or b"").decode().strip()
    if not base or base == commit:
        return bool(base)
    limit = f"--max-count={_MAX_COMMITS}"
    gained = run_git(workspace, "rev-list", limit, f"{commit}..HEAD", "--") or b""
    held = set(_patch_ids(workspace, gained))
    if not held:
        return False
    if not held.isdisjoint(_patch_ids(workspace, f"{commit} {base}\n".encode())):
        return True
    lacking = run_git(workspace, "rev-list", limit, f"HEAD..{commit}", "--") or b""
    patches = _patch_ids(workspace, lacking)
    # A merge commit has no patch to compare, and may hold work of its own.
    is_whole = 0 < len(patches) == len(lacking.split()) < _MAX_COMMITS
    return is_whole and held.issuperset(patches)


def _patch_ids(workspace: Path, commits: bytes) -> list[bytes]:
    """For each line of `commits`, a hash of its changed lines. A second id there is the parent."""
    patches = run_git(workspace, "diff-tree", "--stdin", "-p", "-U0", "--full-index", stdin=commits)
    ids = run_git(workspace, "patch-id", "--stable", stdin=patches or b"") or b""
    return [line.split()[0] for line in ids.splitlines()]
