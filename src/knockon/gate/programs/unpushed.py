"""Follows the git commands of one call, and asks about those that drop unpushed commits."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from knockon.gate.effects import Effects
from knockon.gate.targets import exists
from knockon.shell.model import SOME, ShellCall, exact, locate
from knockon.shell.options import Options, read_options
from knockon.workspace.git.repository import Repository, read_text, run_git

_DROPPING_EDITOR = re.compile(r"\bdrop\b|[\d/$]d\b")
_CREATES = "-b -B -c -C --create --force-create --orphan"
_RESETS = "-B -C --force-create"
_PRUNES_TAGS = "-P --prune-tags"
HEADS = "refs/heads/"
_BUDGET_S = 2.0
_MAX_COMMITS = 1000
_REVISION = re.compile(r"(.*?)((?:[~^]|@\{).*)?", re.DOTALL)
# A line of FETCH_HEAD names where the commit came from. `.` is this repository.
_FETCHED = re.compile(r"^([0-9a-f]{40,64})\t.* of (?!\.$)", re.MULTILINE)


class NoAnswer(Exception):
    """Git failed, or the time for one call's questions is spent."""


class Refs:
    """A repository's refs as the call's commands so far would leave them. It only reads git.

    A tip is a commit's id, or empty if that is not known. A commit that the call itself makes has
    no id yet, so its tip is its parent's, then `+N`.
    """

    def __init__(self, repository: Repository) -> None:
        self.repository = repository
        self._ends_at = time.monotonic() + _BUDGET_S
        listing = self._ask(
            "for-each-ref", "--format=%(if)%(symref)%(then)%(else)%(refname) %(objectname)%(end)"
        )
        self.tips = dict(line.split(" ") for line in listing.split("\n") if line)
        self.head = self._try("symbolic-ref", "--quiet", "HEAD") or "HEAD"
        """The ref that HEAD stands for: itself, if it is detached."""
        if self.head == "HEAD":
            self.tips["HEAD"] = self._try("rev-parse", "--verify", "--quiet", "HEAD")
        self.kept = set(_FETCHED.findall(read_text(repository.private / "FETCH_HEAD")))
        """Tips that are safe without a ref: fetched, or pushed or merged earlier in the call."""
        self.picked: set[str] = set()
        """Commits that were cherry-picked earlier in the call, without their ancestors."""
        self._made = 0
        self._previous = ""

    def resolve(self, revision: str) -> str:
        found = _REVISION.fullmatch(revision)
        if not found or not exact(revision) or revision.startswith("-") or "\0" in revision:
            return ""
        name, suffix = found[1], found[2] or ""
        if suffix.startswith("@{"):
            if name in ("", "HEAD", "@") and suffix.startswith(("@{u", "@{push")):
                name = self.head.removeprefix(HEADS)
        elif (ref := self.full_name(name)) in self.tips:
            if not suffix:
                return self.tips[ref]
            name = self.tips[ref].partition("+")[0]
        return self._try("rev-parse", "--verify", "--quiet", f"{name}{suffix}^{{commit}}")

    def full_name(self, name: str) -> str:
        if name in ("HEAD", "@"):
            return self.head
        spellings = (f"refs/{kind}/{name}" for kind in ("tags", "heads", "remotes"))
        return next((ref for ref in spellings if ref in self.tips), name)

    def previous(self) -> str:
        """The branch that `git checkout -` returns to."""
        return self._previous or self._try("rev-parse", "--abbrev-ref", "@{-1}")

    def switch(self, head: str) -> None:
        self._previous = self.head.removeprefix(HEADS)
        self.head = head

    def start_rebase(self, branch: str) -> None:
        self.head = self.full_name(branch)

    def remove_renamed(self, old: str, new: str) -> None:
        """A branch's old name goes, and HEAD follows it to the new one."""
        self.tips.pop(old, None)
        if self.head == old:
            self.head = new

    def commit(self) -> None:
        self._made += 1
        self.tips[self.head] = f"{self.tips.get(self.head, '').partition('+')[0]}+{self._made}"

    def move(self, ref: str, tip: str) -> int:
        """Point `ref` at `tip`, or at nothing known, and count the commits that this drops."""
        old = self.tips.pop(ref, "")
        if tip:
            self.tips[ref] = tip
        return self.dropped(old, replacement=tip)

    def dropped(self, tip: str, *, replacement: str = "", without: str = "") -> int:
        """How many commits up to `tip` are on no branch, tag or remote other than `without`.

        Merges do not count, nor do commits whose change `replacement` has too, or without one, the
        current branch.
        """
        holders = self.kept | {replacement}
        holders.update(
            held
            for ref, held in self.tips.items()
            if ref != without and ref.startswith((HEADS, "refs/tags/", "refs/remotes/"))
        )
        if not tip or tip in holders:
            return 0
        commit, _, made = tip.partition("+")
        ids = {held.partition("+")[0] for held in holders} - {""}
        lost: set[str] = set()
        if commit:
            revisions = "".join([f"{commit}\n", *(f"^{each}\n" for each in ids)])
            limits = ("--no-merges", "--ignore-missing", f"--max-count={_MAX_COMMITS}")
            lost.update(self._ask("rev-list", *limits, "--stdin", stdin=revisions).split())
        is_on_branch = self.head not in ("HEAD", without)
        successor = replacement or (self.tips.get(self.head, "") if is_on_branch else "")
        new = successor.partition("+")[0]
        if lost and new:
            lost.difference_update(re.findall(r"- (\w+)", self._try("cherry", new, commit)))
        return len(lost - self.picked) + (1 if made else 0)

    def common_ancestor(self, one: str, other: str) -> str:
        return self._try("merge-base", one.partition("+")[0], other.partition("+")[0])

    def _try(self, *arguments: str) -> str:
        try:
            return self._ask(*arguments)
        except NoAnswer:
            if time.monotonic() >= self._ends_at:
                raise
            return ""

    def _ask(self, *arguments: str, stdin: str = "") -> str:
        left_s = self._ends_at - time.monotonic()
        if left_s <= 0:
            raise NoAnswer
        output = run_git(self.repository.top, *arguments, stdin=stdin.encode(), deadline_s=left_s)
        if output is None:
            raise NoAnswer
        return os.fsdecode(output).strip()


def has_unpushed(top: str) -> bool:
    """Whether the repository at `top` has commits that its remotes lack. True if git fails."""
    arguments = ("rev-list", "--max-count=1", "--all", "--not", "--remotes", "--tags")
    is_repository = Repository.at(Path(top)) is not None
    return is_repository and run_git(Path(top), *arguments, deadline_s=_BUDGET_S) != b""


class RefTracker:
    """The `Refs` of each repository in one call. Git is asked only once a commit could go."""

    def __init__(self) -> None:
        self._refs: dict[Repository, Refs] = {}
        self._waiting: dict[Repository, list[ShellCall]] = {}

    def judge(self, effects: Effects) -> None:
        """`effects.call` is `git VERB …`, without the options that came before the verb."""
        call = effects.call
        command = _COMMANDS.get(call.argv[1])
        if command is None:
            return
        options = command.options(call)
        repository = _repository(call)
        is_unknown = repository is None or not all(map(exact, options.operands))
        if is_unknown and _deletes_by_force(call.argv[1], options):
            effects.ask("delete a branch, merged or not. Git's own data is in no snapshot")
            return
        if repository is None:
            return
        waiting = self._waiting.setdefault(repository, [])
        if not _may_drop(call, options, repository):
            waiting.append(call)
            return
        try:
            if repository not in self._refs:
                self._refs[repository] = Refs(repository)
            refs = self._refs[repository]
            while waiting:
                earlier = waiting.pop(0)
                known = _COMMANDS[earlier.argv[1]]
                known.apply(refs, earlier, known.options(earlier))
            count = command.apply(refs, call, options)
        except NoAnswer:
            effects.ask("move or delete a ref, and git did not say whether commits would be lost")
            return
        if count:
            commits, them = ("1 commit", "it") if count == 1 else (f"{count} commits", "them")
            effects.ask(
                f"drop {commits} that no other branch, tag or remote holds. Git's own data is in "
                f"no snapshot. To keep {them}, push {them} or put another branch on {them} first"
            )


def _repository(call: ShellCall) -> Repository | None:
    folder = locate(call.cwd, call.env.get("GIT_DIR", ""))
    if call.elsewhere or not exact(folder) or not exists(folder):
        return None
    return Repository.around(Path(folder))


def _deletes_by_force(verb: str, options: Options) -> bool:
    if verb == "update-ref":
        return options.has("-d")
    is_forced = options.has("-D") or (options.has("-d --delete") and options.has("-f --force"))
    return verb == "branch" and is_forced


def _may_drop(call: ShellCall, options: Options, repository: Repository) -> bool:
    verb = call.argv[1]
    if verb in ("checkout", "switch") and not options.has(_RESETS):
        return not read_text(repository.private / "HEAD").startswith("ref: ")
    if verb in ("fetch", "pull"):
        return options.has(_PRUNES_TAGS) or any(":" in spec for spec in options.operands[1:])
    if verb == "worktree":
        return options.has("-B") or options.operands[:1] == ["remove"]
    if verb == "rebase" and _edits_to_drop(call):
        return True
    return verb == "update-ref" or options.has(_COMMANDS[verb].dropping)


def _edits_to_drop(call: ShellCall) -> bool:
    is_interactive = "-i" in call.argv or "--interactive" in call.argv
    fallback = call.env.get("GIT_EDITOR", "") if is_interactive else ""
    return bool(_DROPPING_EDITOR.search(call.env.get("GIT_SEQUENCE_EDITOR", fallback)[:1000]))


def _reset(refs: Refs, call: ShellCall, options: Options) -> int:
    tip = refs.resolve(options.operand(0, "HEAD"))
    if options.has("--hard --keep --merge"):
        return refs.move(refs.head, tip)
    if tip and len(options.operands) == 1 and "--" not in call.argv:
        refs.tips[refs.head] = tip
    return 0


def _checkout(refs: Refs, call: ShellCall, options: Options) -> int:
    name, created = options.operand(0, "HEAD"), options.value(_CREATES)
    takes_paths = "--" in call.argv[:-1] or len(options.operands) > 1 or options.has("-p --patch")
    if takes_paths and not created:
        return 0
    if name == "-":
        name = refs.previous()
    is_branch = HEADS + name in refs.tips and not options.has("-d --detach")
    tip = refs.tips[HEADS + name] if is_branch else refs.resolve(name)
    count = 0
    head = "HEAD"
    if created:
        head = HEADS + created
        count = _set(refs, head, "" if options.has("--orphan") else tip)
    elif is_branch:
        head = HEADS + name
    elif tracked := refs.tips.get(f"refs/remotes/origin/{name}"):
        head = HEADS + name
        refs.tips[head] = tracked
    elif not tip or (name == "HEAD" and not options.has("-d --detach")):
        return 0  # It names a file, or it stays where it is.
    refs.switch(head)
    return count + refs.move("HEAD", tip if head == "HEAD" else "")


def _set(refs: Refs, ref: str, tip: str) -> int:
    """Like `Refs.move`, but a name that is not known until it runs could be any ref of its kind."""
    if exact(ref):
        return refs.move(ref, tip)
    kind = "/".join(ref.split("/")[:2]) if ref.startswith("refs/") else HEADS
    others = [each for each in refs.tips if each.startswith(kind)]
    return max((refs.dropped(refs.tips[each], without=each) for each in others), default=0)


def _branch(refs: Refs, _: ShellCall, options: Options) -> int:
    names = options.operands
    if not names or options.has("-r --remotes -l --list -u --set-upstream-to --contains --merged"):
        return 0
    if options.has("-d -D --delete"):
        return sum(_set(refs, HEADS + name, "") for name in names)
    if options.has("-m -M --move -c -C --copy"):
        source = HEADS + names[0] if names[1:] else refs.head
        ref = HEADS + names[-1]
        count = _set(refs, ref, refs.tips.get(source, ""))
        if source != ref and options.has("-m -M --move"):
            refs.remove_renamed(source, ref)
        return count
    return _create(refs, HEADS + names[0], options)


def _tag(refs: Refs, _: ShellCall, options: Options) -> int:
    if options.has("-d --delete"):
        return sum(_set(refs, f"refs/tags/{name}", "") for name in options.operands)
    if not options.operands or options.has("-l --list --contains --points-at -v"):
        return 0
    return _create(refs, f"refs/tags/{options.operands[0]}", options)


def _create(refs: Refs, ref: str, options: Options) -> int:
    tip = refs.resolve(options.operand(1, "HEAD"))
    if options.has("-f --force"):
        return _set(refs, ref, tip)
    refs.tips.setdefault(ref, tip)
    return 0


def _update_ref(refs: Refs, call: ShellCall, options: Options) -> int:
    updates = [options.operands[:1] if options.has("-d") else options.operands[:2]]
    if options.has("--stdin"):
        if not exact(call.stdin):
            return _set(refs, call.stdin, "")
        found = re.findall(r"(?m)^(?:update (\S+) (\S+)|delete (\S+))", call.stdin)
        updates = [list(filter(None, groups)) for groups in found]
    count = 0
    for name, *new in filter(None, updates):
        count += _set(refs, refs.full_name(name), refs.resolve(new[0]) if new else "")
    return count


def _fetch(refs: Refs, _: ShellCall, options: Options) -> int:
    # It is not known which tags the remote has.
    count = _set(refs, f"refs/tags/{SOME}", "") if options.has(_PRUNES_TAGS) else 0
    for refspec in options.operands[1:]:
        source, _colon, name = refspec.removeprefix("+").partition(":")
        if not name or not (refspec.startswith("+") or options.has("-f --force")):
            continue
        remote = options.operands[0]
        known = source if remote == "." else f"{remote}/{source.removeprefix(HEADS)}"
        pattern = name if name.startswith("refs/") else HEADS + name.removeprefix("heads/")
        for ref in [ref for ref in refs.tips if ref.startswith(HEADS)]:
            if fnmatchcase(ref, pattern):
                count += refs.move(ref, refs.resolve(known))
    return count


def _rebase(refs: Refs, call: ShellCall, options: Options) -> int:
    if options.has("--skip"):
        states = (refs.repository.private / f"rebase-{kind}" for kind in ("merge", "apply"))
        branch = "".join(read_text(state / "head-name") for state in states)
        return min(1, refs.dropped(refs.resolve("REBASE_HEAD"), without=branch))
    if options.operands[1:]:
        refs.start_rebase(options.operands[1])
    tip = refs.tips.get(refs.head, "")
    if _edits_to_drop(call):
        return min(1, refs.dropped(tip, without=refs.head))
    if not options.has("--onto") or options.has("--root"):
        return 0
    # The commits after the upstream are made again. Those up to it are left behind.
    upstream = refs.resolve(options.operand(0, "@{upstream}"))
    left = refs.common_ancestor(upstream, tip) if upstream else tip
    return refs.dropped(left, replacement=refs.resolve(options.value("--onto")), without=refs.head)


def _worktree(refs: Refs, call: ShellCall, options: Options) -> int:
    if options.has("-B"):
        return _set(refs, HEADS + options.value("-B"), refs.resolve(options.operand(2, "HEAD")))
    if options.operands[:1] != ["remove"]:
        return 0
    other = Repository.at(Path(locate(call.cwd, options.operands[-1])))
    return refs.dropped(other.resolve("HEAD")) if other else 0


def _commit(refs: Refs, _call: ShellCall, _options: Options) -> int:
    refs.commit()
    return 0


def _push(refs: Refs, _: ShellCall, options: Options) -> int:
    if options.has("--all --mirror"):
        refs.kept.update(tip for ref, tip in refs.tips.items() if ref.startswith(HEADS))
    elif not options.has("-d --delete") and (options.operands[1:] or not options.has("--tags")):
        sources = (spec.lstrip("+").partition(":")[0] for spec in options.operands[1:] or ["HEAD"])
        refs.kept.update(map(refs.resolve, filter(None, sources)))
    return 0


def _merge(refs: Refs, _: ShellCall, options: Options) -> int:
    if not options.has("--squash"):
        refs.kept.update(map(refs.resolve, options.operands))
    return 0


def _cherry_pick(refs: Refs, _: ShellCall, options: Options) -> int:
    if options.operands and not options.has("-n --no-commit"):
        refs.picked.update(map(refs.resolve, options.operands))
        refs.commit()
    return 0


@dataclass(frozen=True, slots=True)
class _Command:
    """How one git command changes the refs. `apply` does so, and counts the dropped commits."""

    apply: Callable[[Refs, ShellCall, Options], int]
    valued: str = ""
    dropping: str = ""
    """The options without which it drops nothing."""

    def options(self, call: ShellCall) -> Options:
        return read_options(call.argv[2:], self.valued)


_COMMANDS = {
    "reset": _Command(_reset, dropping="--hard --keep --merge"),
    **dict.fromkeys(("checkout", "switch"), _Command(_checkout, _CREATES, _RESETS)),
    "branch": _Command(_branch, dropping="-f --force -D -M -C"),
    "tag": _Command(_tag, "-m --message -F -u", "-d --delete -f --force"),
    "update-ref": _Command(_update_ref, "-m"),
    **dict.fromkeys(("fetch", "pull"), _Command(_fetch, "--depth -j -s -X")),
    "rebase": _Command(_rebase, "--onto -s -X -x --exec", "--onto --skip"),
    "worktree": _Command(_worktree, "-b -B --reason"),
    "commit": _Command(_commit),
    "cherry-pick": _Command(_cherry_pick, "-m -X"),
    "push": _Command(_push, "-o --push-option"),
    "merge": _Command(_merge, "-m -s -X -F"),
}
