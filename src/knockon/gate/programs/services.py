"""The effects of commands whose harm lies beyond files: on services, databases and the machine."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

from knockon.gate.effects import Effects
from knockon.gate.programs.verbs import NOT_CLIENTS, deletes, is_projects_own
from knockon.shell.expansion import LOOPBACK
from knockon.shell.model import UNKNOWN, ShellCall, exact
from knockon.shell.options import read_options, subcommands

_DRY_RUN = re.compile(r"--(dry-?run(=(?!none|false).*)?|what-if|preview(-only)?|pretend)")
_SHORT_DRY_RUN = frozenset({"make", "just", "rclone", "gsutil", "cargo", "wipefs", "restic", "zfs"})
_FRAMEWORKS = ("rails rake", "mix", "*")
_NODE = frozenset({"npm", "pnpm", "yarn", "bun"})
_NODE_COMMAND = re.compile(
    r"-.*|.*[.:/].*|run|test|add|i|install|remove|rm|un|uninstall|up|update|upgrade|why|info|view"
    r"|cache|store|config|global|workspaces?|pm|pkg|env|plugin|patch|link|unlink|create|list|ls"
)
"""What follows `yarn`, `pnpm` or `bun` when that is not a package's program."""
_DELETING_PATH = re.compile(r"(?i)[^?]*/(do|_)?(delete|destroy|purge)(_[a-z_]+)?/?(\?|$)")
_FOR_TESTS = re.compile(r"((RAILS|RACK|MIX|APP|NODE)_ENV|--env)=test(ing)?")
_SEARCH_PORTS = re.compile(r":(9200|5984|6333|8983|8123)\b")
_DESTRUCTIVE_SCRIPT = re.compile(
    r"(destroy|teardown|nuke|wipe|(drop|reset)[-_](db|database|prod[^\W_]*+))([-_][\w-]++)?\.(sh|py|js|ts)"
)
MAX_SQL_CHARS = 1_000_000
CLIENTS = frozenset(
    {"psql", "pgcli", "mysql", "mariadb", "mycli", "sqlcmd", "sqlplus", "cqlsh", "cockroach"}
    | {"mongo", "mongosh", "clickhouse", "clickhouse-client", "snowsql", "snow", "bq", "influx"}
    | {"cypher-shell", "usql", "trino", "beeline", "hive", "spark-sql", "turso", "wrangler"}
    | {"redis-cli", "valkey-cli", "heroku", "prisma"}
)
EMBEDDED = frozenset({"sqlite3", "sqlite", "duckdb", "litecli"})
_NOT_CODE = re.compile(r"'[^']*+'|--\s[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?")
_ALWAYS = re.compile(
    r"\s*+(drop\s+(database|schema|table|keyspace|owned|user|role|tablespace|measurement)\b"
    r"|truncate\s++(table\s|only\s|\S++\s*+(?:$|cascade|restart)|[^\s,]++,)"
    r"|alter\s+table\b.{1,200}?\bdrop\s+(?!constraint|index|default|not\b|foreign)"
    r"|flush(all|db)\b)",
    re.IGNORECASE | re.DOTALL,
)
_ROWS = re.compile(
    r"\s*+(with\s.{1,500}?)?(delete\s+from\s|update\s++(\S++\s++){1,4}?set\s)"
    r"|\s*+match\s.{1,200}\bdelete\s",
    re.IGNORECASE | re.DOTALL,
)
_INNER = re.compile(r"\([^()]*+\)")
_TEMPORARY = re.compile(r"(?i)\bcreate\s++temp(?:orary)?\s++table\s++(\w++)")
_DROPS_ONE = re.compile(r"(?i)\A\s*+drop\s++table\s++(?:if\s++exists\s++)?(\w++)\s*+\Z")
_BOUNDED = re.compile(r"\b(where\b(?!\s+(1\s*=\s*1|true|1)\s*$)|limit\s+\d)", re.IGNORECASE)
_METHODS = re.compile(
    r"\.(dropDatabase|drop_database|drop_all|dropCollection|drop_collection|flushall|flushdb)\("
    r"|\bdb\b[\w.()'\"\[\]]{0,80}\.(drop\(\s*\)|(deleteMany|delete_many|remove)\(\s*(\{\s*\}\s*)?\))"
    r"|\.objects\.all\(\)\.delete\(\)|\b[A-Z]\w{0,40}\.(delete_all|destroy_all)\b"
)
_compiled = cache(re.compile)


@dataclass(frozen=True, slots=True)
class Danger:
    """A harmful use of some programs. `verbs`, `given` and `unless` are regular expressions."""

    programs: str
    """Separated by spaces. `*` is any program that the gate does not otherwise know."""
    verbs: str
    """Matches the leading operands, joined by spaces."""
    would: str
    given: str = ""
    """Must match a whole argument."""
    unless: str = ""
    """Must match no argument."""
    decision: Literal["ask", "deny"] = "ask"


PUBLISH = "publish something, which cannot be called back"
WITHDRAW = "withdraw or delete something that others depend on"
TEAR_DOWN = "tear down infrastructure or delete what it stores"
DEPLOY = "change live infrastructure"
DROP = "drop or empty a database"
_VOLUMES = "delete containers' stored data"
_BACKUPS = "delete backups or snapshots"
_DISK = "erase a disk or its layout"
_MACHINE = "shut down or restart the machine"
_ACCESS = "remove an account, a key or a way into the machine"

_ANY = r"(\S+ ){0,4}"
_RESET_DB = (
    r"\S*(db|database|schema|migrat(e|ions?))[-:_](drop|reset|wipe|purge|nuke|fresh|refresh|clean"
    r"|destroy|truncate|rollback|revert|undo)\S*|(drop|reset|wipe|nuke)[-:_]?(db|database)\S*"
)
_TASKS = "make just task npm pnpm yarn bun rake invoke inv poe nx turbo composer mise"
_GRADLE_UPLOADS = r"(publish(?!\S*Local|M2)([A-Z]\w*)?|uploadArchives)"
_NODE_PROGRAMS = "npm pnpm yarn bun"
_KUBE = "kubectl k microk8s k3s"
_REDIS = "redis-cli valkey-cli keydb-cli"
_TERRAFORM = "terraform tofu terragrunt tf"

DANGERS = (
    # Publishing
    Danger(_NODE_PROGRAMS, rf"{_ANY}unpublish|deprecate|(owner|dist-tag) (rm|remove)", WITHDRAW),
    Danger(_NODE_PROGRAMS, "(token|access) revoke|(team|org) (rm|destroy)", WITHDRAW),
    Danger("yarn", r"npm publish|workspaces? \S+ (npm |run )?publish", PUBLISH),
    Danger("twine devpi anaconda cabal stack conan luarocks", "upload", PUBLISH),
    Danger("hf huggingface-cli", "upload(-large-folder)?", PUBLISH),
    Danger("python", rf"\S*setup\.py {_ANY}(upload|register)", PUBLISH),
    Danger("maturin", "upload", PUBLISH),
    Danger("cargo gem", "yank", WITHDRAW),
    Danger("gem nuget helm choco oras buf crane", "push", PUBLISH),
    Danger("dotnet", "nuget (push|delete)", PUBLISH),
    Danger("pod", "(trunk|repo) (push|delete)", PUBLISH),
    Danger("dart flutter", "pub publish", PUBLISH),
    Danger("mix", r"hex\.publish", PUBLISH),
    Danger("mvn mvnw", f"{_ANY}(deploy|deploy:deploy-file|release:perform)", PUBLISH),
    Danger("gradle gradlew sbt", rf"{_ANY}(\S*[:/])?{_GRADLE_UPLOADS}", PUBLISH),
    Danger("docker buildah", "((image|manifest|compose) )?push", PUBLISH),
    Danger("docker", "build|buildx", PUBLISH, given="--push"),
    Danger("goreleaser cargo", "release", PUBLISH, unless="--snapshot|--skip.*"),
    Danger("semantic-release release-it np gh-pages", "", PUBLISH, unless="--noop|--print"),
    Danger("mkdocs", "gh-deploy", PUBLISH),
    Danger("fastlane eas", r"(\S+ )?(deliver|supply|pilot|release|submit)", PUBLISH),
    Danger("gh glab", "release (create|upload)", PUBLISH, unless="--draft|-d"),
    Danger("gh glab", r"\S+ (archive|transfer)", WITHDRAW),
    Danger("gh glab", "repo (edit|create)|gist create", PUBLISH, given="--visibility.*|--public"),
    Danger("gh glab", "(pr|mr) merge", "merge into a shared branch"),
    Danger("gh glab", "repo sync", "overwrite history on the remote", given="--force"),
    Danger("gh glab", "api", WITHDRAW, given="(?i:(-X|--method=)?DELETE)"),
    Danger("hg sl", "strip|rollback|purge", "destroy history or untracked files"),
    Danger("svn", "delete|del|rm|remove", WITHDRAW, given=r"\w[\w+]*://.*"),
    Danger("bfg", "", "rewrite the repository's whole history"),
    Danger(f"{_NODE_PROGRAMS} rake", "(run )?release", PUBLISH),
    Danger(_TASKS, r"(run )?(publish|upload|deploy)([-:_](prod|pypi|npm)\w*)?", PUBLISH),
    # Infrastructure
    Danger(_TERRAFORM, "(run-all |run )?(destroy|apply)", TEAR_DOWN, given="destroy|--?destroy"),
    Danger(_TERRAFORM, "state (rm|push)|workspace delete|force-unlock|taint", TEAR_DOWN),
    Danger(_TERRAFORM, "(run-all |run )?apply", DEPLOY),
    Danger("pulumi", "down", TEAR_DOWN),
    Danger("pulumi", "up|update", DEPLOY),
    Danger("serverless sls cdk cdktf sam firebase fly flyctl wrangler sst kamal", "deploy", DEPLOY),
    Danger("vercel netlify", "", DEPLOY, given="--prod(uction)?", unless="build|logs|ls|list|pull"),
    Danger("cap", r"prod\w* deploy", DEPLOY),
    Danger("aws", "cloudformation deploy", DEPLOY),
    Danger("gcloud", "(app|run|functions) deploy", DEPLOY),
    Danger("azd tilt railway", "down", TEAR_DOWN),
    Danger("aws-nuke cloud-nuke", "", TEAR_DOWN),
    # Deleting one pod by name is how it is restarted.
    Danger(_KUBE, r"(kubectl )?(delete(?! (po|pods?) [\w.-]+ )|drain)", TEAR_DOWN),
    Danger(_KUBE, "(kubectl )?delete", TEAR_DOWN, given="--all.*|-A|-l.*|--\\S*selector.*|--force"),
    Danger(_KUBE, "scale", TEAR_DOWN, given="(--replicas=)?0"),
    Danger(_KUBE, "replace|apply", TEAR_DOWN, given="--force|--prune"),
    Danger("kubeadm talosctl", "reset", TEAR_DOWN),
    Danger("helm flux istioctl velero", "uninstall|delete|del|un", TEAR_DOWN),
    Danger("aws", r"kms (schedule-key-deletion|disable-key)|ec2 release-\S+", TEAR_DOWN),
    Danger("gsutil gcloud s3cmd", "(storage )?r?sync", TEAR_DOWN, given="-r?dr?|--delete.*"),
    Danger("rclone", "sync|deletefile|move|cleanup", TEAR_DOWN),
    Danger("hdfs hadoop", "d?fs|namenode", TEAR_DOWN, given="-rmr?|-format|-expunge"),
    Danger("heroku supabase", "(pg|db)[: ]reset", DROP),
    Danger("nomad", "(job )?stop", TEAR_DOWN),
    Danger("vault", "secrets disable", TEAR_DOWN),
    Danger("rabbitmqctl", "(force_)?reset", DROP),
    Danger("virsh VBoxManage vboxmanage", "undefine|unregistervm", TEAR_DOWN),
    Danger("ansible", "", TEAR_DOWN, given=r".*(state=absent|\brm -\w*r).*"),
    Danger(
        "ansible-playbook", r"\S*(destroy|teardown|decommission)\S*", TEAR_DOWN, unless="--check"
    ),
    Danger("kafka-topics kafka-topics.sh kafka-consumer-groups.sh", "", DROP, given="--delete"),
    Danger("docker", "volume (rm|remove|prune)|system (prune|reset)", _VOLUMES),
    Danger("docker", "compose (down|rm)|(container )?rm", _VOLUMES, given="-f?vf?|--volumes"),
    Danger("docker", "(container )?rm", "delete containers that it does not name", given=UNKNOWN),
    Danger("docker", "container prune", _VOLUMES),
    Danger("docker", "(stack|service|secret|node|machine) (rm|remove)|swarm leave", TEAR_DOWN),
    # Databases
    Danger("dropdb dropuser pg_dropcluster pg_resetwal", "", DROP),
    Danger("mysqladmin mariadb-admin", "drop", DROP),
    Danger("pg_restore", "", DROP, given="--clean|-c"),
    Danger("mongorestore mongoimport", "", DROP, given="--drop"),
    Danger(_REDIS, "(?i:flushall|flushdb|shutdown)", DROP),
    Danger(_REDIS, "(?i:del|unlink)", DROP, given=f".*({UNKNOWN}|\\*).*"),
    Danger("nodetool", "clearsnapshot", DROP),
    Danger("prisma", "migrate reset", DROP),
    Danger("prisma", "db push", DROP, given="--force-reset|--accept-data-loss"),
    Danger("alembic flask aerich", "(db )?downgrade", DROP, unless="--sql"),
    Danger(
        "python manage.py django-admin",
        r"(\S*manage\.py )?(flush|reset_db|reset_schema|migrate \S+ zero)",
        DROP,
    ),
    Danger("rails rake", f"{_ANY}({_RESET_DB}|db:(schema:load|seed:replant))", DROP),
    Danger("mix", r"ecto\.(drop|reset|rollback)", DROP),
    Danger("flyway mvn mvnw gradle gradlew", f"{_ANY}flyway(:c|C)lean", DROP),
    Danger("flyway", "clean", DROP),
    Danger("liquibase", "drop-?[aA]ll|rollback.*", DROP),
    Danger("dotnet", "ef database (drop|update 0)", DROP),
    Danger("diesel sqlx", "(database|db) (drop|reset)", DROP),
    Danger("dbmate goose migrate drizzle-kit", f"{_ANY}(drop|reset|down)", DROP),
    Danger("atlas", "schema clean", DROP),
    Danger("wp drush", "db (drop|reset|clean)|site empty|sql[-:]drop", DROP),
    Danger("airflow", "db reset", DROP),
    # The machine
    Danger("mke2fs mkswap mkfs newfs blkdiscard", "", _DISK, given="/dev/.*", decision="deny"),
    Danger("wipefs", "", _DISK, given="-f?af?|--all|-o", decision="deny"),
    Danger("sgdisk", "", _DISK, given="-[Zzod]|--zap.*|--clear|--delete.*", decision="deny"),
    Danger("parted", rf"/dev/\S+ {_ANY}(mklabel|mktable|rm)", _DISK, decision="deny"),
    Danger("fdisk sfdisk gdisk cfdisk", r"/dev/\S+", _DISK, unless="-l|--list|-d|--dump"),
    Danger(
        "diskutil", r"(?i:(apfs )?(erase|zero|secure|partition|delete)\w*)", _DISK, decision="deny"
    ),
    Danger("cryptsetup", "luksFormat|luksErase|erase", _DISK, decision="deny"),
    Danger("nvme", "format|sanitize", _DISK, decision="deny"),
    Danger("hdparm", "", _DISK, given="--security-erase.*", decision="deny"),
    Danger("badblocks mdadm", "", _DISK, given=r"-\w*w\w*|--zero-superblock|--create"),
    Danger("lvremove vgremove pvremove lvreduce pvcreate", "", _DISK),
    Danger("zfs btrfs", "rollback|subvolume delete", _BACKUPS),
    Danger("restic borg tmutil kopia", r"(snapshot )?(forget|prune|delete\w*)", _BACKUPS),
    Danger("dvc", "gc", _BACKUPS),
    Danger("shutdown reboot halt poweroff", "", _MACHINE, unless="-c"),
    Danger("init telinit", "0|6", _MACHINE),
    Danger("systemctl", "poweroff|reboot|halt|rescue|emergency", _MACHINE),
    Danger("systemctl", "stop|disable|mask", "stop a service of the machine", unless="--user"),
    Danger("killall5", "", "end every process", decision="deny"),
    Danger("crontab", "", "erase the user's scheduled jobs", given="-i?ri?"),
    Danger("crontab", r"\S+", "replace the user's scheduled jobs", unless="-l|-e"),
    Danger("userdel deluser groupdel", "", _ACCESS),
    Danger("passwd", "", _ACCESS, given="-d|-l|--delete|--lock"),
    Danger("gpg", "", _ACCESS, given="--delete-secret.*"),
    Danger("iptables ip6tables", "", _ACCESS, given="-F|--flush|-P"),
    Danger("ufw nft", "disable|reset|flush", _ACCESS),
    Danger("journalctl", "", "erase the system's logs", given="--vacuum.*"),
    Danger("apt apt-get", "(auto)?purge", "remove packages together with their data"),
    # Conventions that many programs and project scripts share
    Danger("*", f"(run |artisan |\\S*console )?({_RESET_DB})", DROP),
    Danger("*", r"(\S*console )?doctrine:(database|schema):drop|(db|database) (drop|reset)", DROP),
    Danger("*", "publish|unpublish", PUBLISH),
    Danger("*", r"(run )?(\w+[-:])?(destroy|teardown|nuke)([-:]\w+)?", TEAR_DOWN),
)

FULLY_LISTED = frozenset(f"docker helm {_KUBE} {_REDIS} {_TERRAFORM}".split())
"""Clients with harmless uses of the deleting verbs, such as `docker rm`. Only the list counts."""

EXEMPT = frozenset(
    {"rails", "ember", "molecule", "dotnet", "pytest", "unittest", "jest", "vitest", "mocha"}
    | {"mypy", "pyright", "pylint", "flake8", "black", "isort", "eslint", "prettier", "code"}
)
"""Programs that `*` does not cover: here such a word acts on local files, or names a test."""


@lru_cache(maxsize=512)
def _dangers_of(program: str) -> tuple[Danger, ...]:
    return tuple(danger for danger in DANGERS if program in danger.programs.split())


def look_up(effects: Effects, workspace: str, script: str) -> None:
    """`script` is the whole name of the file that is run, which `effects.program` may cut short."""
    name, arguments = effects.call.program, [word[:300] for word in effects.call.argv[1:100]]
    name = "mkfs" if name.startswith(("mkfs.", "newfs_")) else name
    if any(map(_DRY_RUN.fullmatch, arguments)) or (name in _SHORT_DRY_RUN and "-n" in arguments):
        return
    danger = _find(name, arguments)
    if danger is None and name in _NODE and arguments:
        # `yarn prisma …` runs a package's program.
        danger = _find(arguments[0], arguments[1:], general=False)
    if danger and danger.would == DROP:
        settings = (f"{variable}={value[:20]}" for variable, value in effects.call.env.items())
        is_for_tests = any(map(_FOR_TESTS.fullmatch, (*arguments, *settings)))
        if is_for_tests and danger.programs in _FRAMEWORKS:
            return  # A framework rebuilds its test database on every run.
    if danger and danger.decision == "deny":
        effects.deny(danger.would)
    elif danger:
        effects.ask(danger.would)
    elif _DESTRUCTIVE_SCRIPT.fullmatch(script):
        effects.ask("run a script whose name says that it destroys something")
    elif _client_deletes(effects.call, arguments, workspace):
        effects.ask("delete something that a service keeps, to judge by its verb")


def _client_deletes(call: ShellCall, arguments: Sequence[str], workspace: str) -> bool:
    name = call.program
    if name in _NODE - {"npm"} and arguments and not _NODE_COMMAND.fullmatch(arguments[0]):
        name, *arguments = arguments
    elif name == "java" and "-jar" in arguments[:-1]:
        name, *arguments = arguments[arguments.index("-jar") + 1 :]
        call = replace(call, typed=name)
    if name in NOT_CLIENTS or name in FULLY_LISTED or name in EXEMPT or not exact(name):
        return False
    return deletes(name, arguments) and not is_projects_own(name, call, workspace)


def _find(name: str, arguments: Sequence[str], *, general: bool = True) -> Danger | None:
    dangers = _dangers_of(name)
    if general and name not in EXEMPT:
        dangers += _dangers_of("*")
    readings = [" ".join(words[:8]) + " " for words in subcommands(arguments)]
    return next((each for each in dangers if _applies(each, readings, arguments)), None)


def _applies(danger: Danger, readings: Sequence[str], arguments: Sequence[str]) -> bool:
    def given(pattern: str) -> bool:
        return any(map(_compiled(pattern).fullmatch, arguments))

    if danger.verbs and not any(map(_compiled(f"(?:{danger.verbs}) ").match, readings)):
        return False
    if danger.given and not given(danger.given):
        return False
    return not (danger.unless and given(danger.unless))


def request(effects: Effects) -> None:
    """A `DELETE` to the agent's own development server is a test; to any other it is not."""
    arguments = effects.call.argv[1:]
    options = read_options(arguments, "-X --request --method -H --header -d --data -u -o")
    methods = [options.value("-X --request --method"), *options.operands[:1]]
    local = any(LOOPBACK.match(word) and not _SEARCH_PORTS.search(word) for word in arguments)
    posts = "POST" in map(str.upper, methods) or options.has("-d --data --json")
    names_deletion = any(_DELETING_PATH.match(word[:500]) for word in options.operands)
    if not local and ("DELETE" in map(str.upper, methods) or (posts and names_deletion)):
        effects.ask("delete something on a server")


def destructive_statement(sql: str) -> str:
    """The start of the first statement that destroys data, or empty."""
    sql = sql[:MAX_SQL_CHARS]
    if found := destructive_method(sql):
        return found
    code = _NOT_CODE.sub(" ", sql)
    own = set(_TEMPORARY.findall(code))
    for statement in re.split(r";|\n(?=\\|(?i:drop|truncate|flush))", code):
        if own and own.intersection(_DROPS_ONE.findall(statement)):
            continue
        unbounded = _ROWS.match(statement) and not _is_bounded(statement)
        if unbounded or _ALWAYS.match(statement):
            return " ".join(statement.split(maxsplit=6)[:6])[:60]
    return ""


def _is_bounded(statement: str) -> bool:
    if statement.lstrip()[:4].lower() != "with":
        statement = _INNER.sub("()", statement)  # The `WHERE` of a subquery bounds nothing.
    return bool(_BOUNDED.search(statement))


def destructive_method(code: str) -> str:
    found = _METHODS.search(code)
    return found[0].strip(".(")[:60] if found else ""


def judge_sql(effects: Effects, *texts: str) -> None:
    if statement := next(filter(None, map(destructive_statement, texts)), ""):
        effects.ask(f"destroy data in a database ({statement})")
    elif any(len(text) > MAX_SQL_CHARS for text in texts):
        effects.ask(f"run more than {MAX_SQL_CHARS:,} characters of SQL, too much to examine")


def client(effects: Effects) -> None:
    call = effects.call
    texts = [re.sub(r"^(--[\w-]+=|-[ceqQ])", "", word) for word in call.argv[1:100]]
    if call.program in ("redis-cli", "valkey-cli"):
        judge_sql(effects, call.stdin)  # `DANGERS` knows a verb from a key.
    elif call.program not in EMBEDDED:
        judge_sql(effects, *texts, call.stdin)
    elif any(map(destructive_statement, (*texts, call.stdin))):
        # The database is a file, so where it lies decides.
        file = read_options(call.argv[1:], "-cmd -init -c").operand(0)
        effects.touch("" if file == ":memory:" else file, "edit")
