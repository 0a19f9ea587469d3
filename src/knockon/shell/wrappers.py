"""Finds the commands that programs such as `sudo`, `ssh`, `find` and `xargs` run in turn."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field

from knockon.shell.model import BELOW, SOME, UNKNOWN, Argv, RemoteHost
from knockon.shell.options import Options, read_options

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh"})
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_VERSIONED = re.compile(r"(python|pypy|pip|ruby|php|perl|node)[\d.]+t?")
_RUNS = frozenset({"-exec", "-execdir", "-ok", "-okdir"})
_NARROWS = re.compile(r"-(i?regex|i?path|i?wholename|[amc](time|min)|newer\w*|size|user|perm)")
_XARGS = "-a --arg-file -d --delimiter -E -I -J -L -n --max-args -P --max-procs -s -j --jobs"


@dataclass(frozen=True, slots=True)
class _Wrapper:
    """How a program that runs another reads its own options and operands."""

    valued: str = ""
    skips: int = 0
    """Operands of its own, before the command."""
    chdir: str = ""
    script: str = ""
    """Options whose value is shell text."""
    joins: bool = False
    """It hands its operands to a shell as one text."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Inner:
    """What a wrapper runs, either a command or shell text, and where."""

    argv: Argv = ()
    script: str | None = None
    folder: str = ""
    env: dict[str, str] = field(default_factory=dict)
    elsewhere: RemoteHost | None = None


_UV = _Wrapper(
    "--with --with-editable --with-requirements --from -p --python --project --package --extra "
    "--group --env-file --index --index-url --spec -w",
    chdir="--directory",
)
_NPX = _Wrapper("-p --package -w --workspace --filter", script="-c --call")
_CONDA = _Wrapper("-n --name -p --prefix -e --environment", chdir="--cwd")
_EXEC = _Wrapper("-e --env --env-file -u --user --index", skips=1, chdir="-w --workdir")
_RUN = _Wrapper(
    "-e --env --env-file -u --user -v --volume --mount -p --publish --name --network --net -m "
    "--memory --cpus --gpus --platform --entrypoint -l --label -h --hostname --add-host --device "
    "--shm-size --ipc --pid --cap-add --restart --pull --security-opt --ulimit --tmpfs",
    skips=1,
    chdir="-w --workdir",
)
_WRAPPERS = {
    **dict.fromkeys(("nohup", "setsid", "builtin", "command", "busybox", "unbuffer"), _Wrapper()),
    **dict.fromkeys(("chronic", "pkexec"), _Wrapper()),
    **dict.fromkeys(("caffeinate", "fakeroot", "unshare", "noglob", "torsocks"), _Wrapper()),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "rye run", "hatch run"), _Wrapper()),
    **dict.fromkeys(("bundle exec", "pyenv exec", "asdf exec", "cross-env", "coproc"), _Wrapper()),
    **dict.fromkeys(("uv run", "uvx", "uv tool run", "pipx run"), _UV),
    **dict.fromkeys(("npx", "pnpx", "bunx", "npm exec", "pnpm exec", "pnpm dlx"), _NPX),
    **dict.fromkeys(("yarn exec", "yarn dlx", "bun x"), _NPX),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run", "pixi run"), _CONDA),
    **dict.fromkeys(("docker exec", "docker container exec", "docker compose exec"), _EXEC),
    **dict.fromkeys(("docker run", "docker container run", "docker compose run"), _RUN),
    **dict.fromkeys(("doppler run", "op run", "railway run", "dotenv"), _Wrapper("-e -c -p -f")),
    **dict.fromkeys(("direnv exec", "aws-vault exec", "taskset", "chrt"), _Wrapper(skips=1)),
    **dict.fromkeys(("su", "runuser"), _Wrapper("-u -s -g", skips=1, script="-c --command")),
    "sudo": _Wrapper("-u --user -g --group -h --host -p --prompt -C -r -t -T", chdir="-D --chdir"),
    "doas": _Wrapper("-u -C"),
    "env": _Wrapper("-u --unset", chdir="-C --chdir", script="-S --split-string"),
    "exec": _Wrapper("-a"),
    "time": _Wrapper("-f --format -o --output"),
    "timeout": _Wrapper("-s --signal -k --kill-after", skips=1),
    "nice": _Wrapper("-n --adjustment"),
    "ionice": _Wrapper("-c -n --class"),
    "stdbuf": _Wrapper("-i -o -e"),
    "strace": _Wrapper("-e -o -p -s -u"),
    "xvfb-run": _Wrapper("-s -n -f -e"),
    "flock": _Wrapper("-w --timeout -E", skips=1, script="-c --command"),
    "watch": _Wrapper("-n --interval", joins=True),
    "sshpass": _Wrapper("-p -f"),
    "ssh": _Wrapper("-b -c -D -E -e -F -I -i -J -L -l -m -O -o -p -R -S -W -w", 1, joins=True),
    "chroot": _Wrapper(skips=1),
    "nix-shell": _Wrapper("-p", skips=1, script="--run --command"),
    "heroku run": _Wrapper("-a --app -r --remote", joins=True),
    "kubectl exec": _Wrapper("-n --namespace -c --container --context", skips=1),
    "knockon exec": _Wrapper("--intent", chdir="-C"),
    "knockon run": _Wrapper("--fail-on --report --mode", chdir="-C"),
}
_FAMILIES = frozenset(name.split()[0] for name in _WRAPPERS)
_GROUPS = frozenset(name.rpartition(" ")[0] for name in _WRAPPERS) | {"docker"}
_BEFORE_SUBCOMMAND = (
    "-C -f --file -p --project-name -n --namespace --context --env-file --profile --project -H "
    "--directory --filter --kubeconfig"
)
_REMOTE = frozenset({"ssh", "docker", "kubectl", "chroot", "heroku"})
_ALIASES = {
    "podman": "docker",
    "nerdctl": "docker",
    "oc": "kubectl",
    "nodejs": "node",
    "powershell": "pwsh",
    "grm": "rm",
    "gsed": "sed",
    "gfind": "find",
    "gawk": "awk",
    "mawk": "awk",
    "pypy": "python",
    "py": "python",
    "knockon.__main__": "knockon",
}


def plain_name(argv: Argv) -> Argv:
    """`argv` with one spelling for each program: no folder, no version."""
    name = posixpath.basename(argv[0][-300:])
    name = name.partition("==")[0].partition("@")[0] or name
    if found := _VERSIONED.fullmatch(name):
        name = found[1]
    if name in ("docker-compose", "podman-compose"):
        return ("docker", "compose", *argv[1:])
    return (_ALIASES.get(name, name), *argv[1:])


def unwrap(argv: Argv) -> Inner | None:
    name, rest = argv[0], list(argv[1:])
    if name == "python":
        return _module(rest)
    if name not in _FAMILIES:
        return None
    folder = ""
    while name not in _WRAPPERS:
        leading = read_options(rest, _BEFORE_SUBCOMMAND, stop=True)
        if name not in _GROUPS or not leading.operands:
            return None
        folder = leading.value("-C --directory") or folder
        name, rest = f"{name} {leading.operands[0]}", leading.operands[1:]
    if name == "uv run" and rest[:1] == ["-"]:
        return Inner(argv=("python", *rest), folder=folder)
    wrapper = _WRAPPERS[name]
    valued = f"{wrapper.valued} {wrapper.chdir} {wrapper.script}"
    options = read_options([w for w in rest[:1] if w != "-"] + rest[1:], valued, stop=True)
    own, command = options.operands[: wrapper.skips], options.operands[wrapper.skips :]
    if name == "runuser" and options.has("-u"):
        command = options.operands
    elif wrapper.skips:
        later = read_options(command, valued, stop=True)
        options.given.extend(later.given)
        command = later.operands
    if options.has("--help") or (name == "command" and options.has("-v -V")):
        return None
    env = {}
    while command and _ASSIGNMENT.match(command[0]):
        variable, _, value = command.pop(0).partition("=")
        env[variable] = value
    script = None
    if options.has(wrapper.script):
        script = f"{options.value(wrapper.script)} {shlex.join(command)}"
    elif wrapper.joins and command:
        script = " ".join(command)
    elif options.has("--entrypoint"):
        command.insert(0, options.value("--entrypoint"))
    elif not command and (name in ("ssh", "su") or options.has("-s -i")):
        command = ["sh"]
    if not command and script is None:
        return None
    return Inner(
        argv=tuple(command),
        script=script,
        folder=options.value(wrapper.chdir) or folder,
        env=env,
        elsewhere=_elsewhere(name, own, options) if argv[0] in _REMOTE else None,
    )


def _module(arguments: list[str]) -> Inner | None:
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        if found := re.fullmatch(r"-[BEIOPSbdqsu]*m(.*)", arguments[at]):
            argv = (*filter(None, [found[1]]), *arguments[at + 1 :])
            return Inner(argv=argv) if argv else None
        if arguments[at] in ("-c", "-"):
            break
        at += 2 if arguments[at] in ("-W", "-X") else 1
    return None


def _elsewhere(name: str, own: list[str], options: Options) -> RemoteHost:
    host = own[0] if own else name
    if name not in ("docker run", "docker container run"):
        return RemoteHost(host)
    volumes = (value.split(":") for value in options.values("-v --volume"))
    mounts = [(parts[1], parts[0]) for parts in volumes if len(parts) > 1]
    for value in options.values("--mount"):
        keys = dict(pair.partition("=")[::2] for pair in value.split(","))
        inside = keys.get("target") or keys.get("dst", "")
        mounts.append((inside, keys.get("source") or keys.get("src", "")))
    return RemoteHost(host, tuple(mounts))


@dataclass(frozen=True, slots=True)
class FindCommand:
    """Patterns for all that a `find` or `fd` can find, and the commands that it runs on that."""

    found: Argv
    commands: tuple[Argv, ...]


def read_find(argv: Argv) -> FindCommand:
    words = list(argv[1:])
    while words and words[0] in ("-H", "-L", "-P", "-E", "-x"):
        del words[0]
    start = next((n for n, word in enumerate(words) if word[:1] in "-(!"), len(words))
    roots, tests = words[:start] or ["."], words[start:]
    commands: list[list[str]] = []
    names: list[str] = []
    plain: list[str] = []
    spares_git = False
    rest = iter(tests)
    for word in rest:
        negated = plain[-1:] in (["!"], ["-not"])
        plain.append(word)
        if word in _RUNS:
            commands.append([])
            while (part := next(rest, ";")) not in (";", "+"):
                commands[-1].append(part)
        elif word == "-delete":
            commands.append(["rm", "-d", "--", "{}"])
        elif word in ("-name", "-iname", "-path", "-ipath", "-wholename"):
            pattern = next(rest, "*")
            spares_git |= ".git" in pattern and (negated or "-prune" in tests)
            if not negated:
                names.append(pattern.removesuffix("/*").rpartition("/")[2] or "*")
        elif word in ("-o", "-or") and plain[-2:-1] == ["-prune"]:
            names.clear()
    if not names or names == ["*"]:
        narrowed = spares_git or "-empty" in plain or any(map(_NARROWS.fullmatch, plain))
        names = [SOME if narrowed or _after(tests, "-type") == "l" else "*"]
    depth = "" if _after(tests, "-maxdepth") == "1" else f"{BELOW}/"
    found = tuple(f"{root.rstrip('/')}/{depth}{name}" for root in roots[:50] for name in names[:50])
    if _after(tests, "-maxdepth") == "0":
        found = tuple(roots)
    return FindCommand(
        found, tuple(argv for c in commands[:20] for argv in _filled(c, "{}", found))
    )


def read_fd(argv: Argv) -> FindCommand:
    runs = ("-x", "--exec", "-X", "--exec-batch")
    end = next((n for n, word in enumerate(argv) if word in runs), len(argv))
    options = read_options(argv[1:end], "-e --extension -t --type -d --max-depth -E --exclude")
    name = f"*.{options.value('-e --extension')}" if options.has("-e --extension") else SOME
    found = tuple(f"{root.rstrip('/')}/{BELOW}/{name}" for root in options.operands[1:] or ["."])
    command = list(argv[end + 1 :])
    if command and not any("{}" in word for word in command):
        command.append("{}")
    return FindCommand(found, tuple(_filled(command, "{}", found)))


def read_xargs(argv: Argv, stdin: str) -> list[Argv]:
    options = read_options(argv[1:], _XARGS, stop=True)
    command = options.operands or ["echo"]
    if options.has("-a --arg-file") or not stdin or len(stdin) > 100_000:
        stdin = UNKNOWN
    items = tuple(stdin.replace("\0", " ").split())
    if argv[0] == "parallel":
        if ":::" in command:
            at = command.index(":::")
            command, items = command[:at], tuple(command[at + 1 :])
        text = " ".join(command)
        text = text if "{}" in text else text + " {}"
        return [("sh", "-c", text.replace("{}", shlex.quote(item))) for item in items[:100]]
    if options.has("-I -J -i --replace"):
        return _filled(command, options.value("-I -J --replace") or "{}", items)
    return [(*command, *items)]


def _after(words: list[str], option: str) -> str:
    return words[words.index(option) + 1] if option in words[:-1] else ""


def _filled(command: list[str], slot: str, items: Argv) -> list[Argv]:
    if not command:
        return []
    if len(items) > 100 or sum(map(len, command)) > 100_000:
        items = (UNKNOWN,)
    return [tuple(word.replace(slot, item[:4096], 8) for word in command) for item in items]
