"""Commands whose harm lies beyond the file system, by program and subcommand."""

from dataclasses import dataclass
from typing import Literal

from knockon.shell.model_marks import UNKNOWN


@dataclass(frozen=True, slots=True)
class Hazard:
    programs: str
    """Separated by spaces. `*` is any program that the gate does not otherwise know."""
    verbs: str
    """A regular expression for the leading operands, joined by spaces."""
    would: str
    given: str = ""
    """One that must match a whole argument."""
    unless: str = ""
    """One that must match no argument."""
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

HAZARDS = (
    # Publishing
    Hazard(_NODE_PROGRAMS, rf"{_ANY}unpublish|deprecate|(owner|dist-tag) (rm|remove)", WITHDRAW),
    Hazard(_NODE_PROGRAMS, "(token|access) revoke|(team|org) (rm|destroy)", WITHDRAW),
    Hazard("yarn", r"npm publish|workspaces? \S+ (npm |run )?publish", PUBLISH),
    Hazard("twine devpi anaconda cabal stack conan luarocks", "upload", PUBLISH),
    Hazard("hf huggingface-cli", "upload(-large-folder)?", PUBLISH),
    Hazard("python", rf"\S*setup\.py {_ANY}(upload|register)", PUBLISH),
    Hazard("maturin", "upload", PUBLISH),
    Hazard("cargo gem", "yank", WITHDRAW),
    Hazard("gem nuget helm choco oras buf crane", "push", PUBLISH),
    Hazard("dotnet", "nuget (push|delete)", PUBLISH),
    Hazard("pod", "(trunk|repo) (push|delete)", PUBLISH),
    Hazard("dart flutter", "pub publish", PUBLISH),
    Hazard("mix", r"hex\.publish", PUBLISH),
    Hazard("mvn mvnw", f"{_ANY}(deploy|deploy:deploy-file|release:perform)", PUBLISH),
    Hazard("gradle gradlew sbt", rf"{_ANY}(\S*[:/])?{_GRADLE_UPLOADS}", PUBLISH),
    Hazard("docker buildah", "((image|manifest|compose) )?push", PUBLISH),
    Hazard("docker", "build|buildx", PUBLISH, given="--push"),
    Hazard("goreleaser cargo", "release", PUBLISH, unless="--snapshot|--skip.*"),
    Hazard("semantic-release release-it np gh-pages", "", PUBLISH, unless="--noop|--print"),
    Hazard("mkdocs", "gh-deploy", PUBLISH),
    Hazard("fastlane eas", r"(\S+ )?(deliver|supply|pilot|release|submit)", PUBLISH),
    Hazard("gh glab", "release (create|upload)", PUBLISH, unless="--draft|-d"),
    Hazard("gh glab", r"\S+ (archive|transfer)", WITHDRAW),
    Hazard("gh glab", "repo (edit|create)|gist create", PUBLISH, given="--visibility.*|--public"),
    Hazard("gh glab", "(pr|mr) merge", "merge into a shared branch"),
    Hazard("gh glab", "repo sync", "overwrite history on the remote", given="--force"),
    Hazard("gh glab", "api", WITHDRAW, given="(?i:(-X|--method=)?DELETE)"),
    Hazard("hg sl", "strip|rollback|purge", "destroy history or untracked files"),
    Hazard("svn", "delete|del|rm|remove", WITHDRAW, given=r"\w[\w+]*://.*"),
    Hazard("bfg", "", "rewrite the repository's whole history"),
    Hazard(f"{_NODE_PROGRAMS} rake", "(run )?release", PUBLISH),
    Hazard(_TASKS, r"(run )?(publish|upload|deploy)([-:_](prod|pypi|npm)\w*)?", PUBLISH),
    # Infrastructure
    Hazard(_TERRAFORM, "(run-all |run )?(destroy|apply)", TEAR_DOWN, given="destroy|--?destroy"),
    Hazard(_TERRAFORM, "state (rm|push)|workspace delete|force-unlock|taint", TEAR_DOWN),
    Hazard(_TERRAFORM, "(run-all |run )?apply", DEPLOY),
    Hazard("pulumi", "down", TEAR_DOWN),
    Hazard("pulumi", "up|update", DEPLOY),
    Hazard("serverless sls cdk cdktf sam firebase fly flyctl wrangler sst kamal", "deploy", DEPLOY),
    Hazard("vercel netlify", "", DEPLOY, given="--prod(uction)?", unless="build|logs|ls|list|pull"),
    Hazard("cap", r"prod\w* deploy", DEPLOY),
    Hazard("aws", "cloudformation deploy", DEPLOY),
    Hazard("gcloud", "(app|run|functions) deploy", DEPLOY),
    Hazard("azd tilt railway", "down", TEAR_DOWN),
    Hazard("aws-nuke cloud-nuke", "", TEAR_DOWN),
    # Deleting one pod by name is how it is restarted.
    Hazard(_KUBE, r"(kubectl )?(delete(?! (po|pods?) [\w.-]+ )|drain)", TEAR_DOWN),
    Hazard(_KUBE, "(kubectl )?delete", TEAR_DOWN, given="--all.*|-A|-l.*|--\\S*selector.*|--force"),
    Hazard(_KUBE, "scale", TEAR_DOWN, given="(--replicas=)?0"),
    Hazard(_KUBE, "replace|apply", TEAR_DOWN, given="--force|--prune"),
    Hazard("kubeadm talosctl", "reset", TEAR_DOWN),
    Hazard("helm flux istioctl velero", "uninstall|delete|del|un", TEAR_DOWN),
    Hazard("aws", r"kms (schedule-key-deletion|disable-key)|ec2 release-\S+", TEAR_DOWN),
    Hazard("gsutil gcloud s3cmd", "(storage )?r?sync", TEAR_DOWN, given="-r?dr?|--delete.*"),
    Hazard("rclone", "sync|deletefile|move|cleanup", TEAR_DOWN),
    Hazard("hdfs hadoop", "d?fs|namenode", TEAR_DOWN, given="-rmr?|-format|-expunge"),
    Hazard("heroku supabase", "(pg|db)[: ]reset", DROP),
    Hazard("nomad", "(job )?stop", TEAR_DOWN),
    Hazard("vault", "secrets disable", TEAR_DOWN),
    Hazard("rabbitmqctl", "(force_)?reset", DROP),
    Hazard("virsh VBoxManage vboxmanage", "undefine|unregistervm", TEAR_DOWN),
    Hazard("ansible", "", TEAR_DOWN, given=r".*(state=absent|\brm -\w*r).*"),
    Hazard(
        "ansible-playbook", r"\S*(destroy|teardown|decommission)\S*", TEAR_DOWN, unless="--check"
    ),
    Hazard("kafka-topics kafka-topics.sh kafka-consumer-groups.sh", "", DROP, given="--delete"),
    Hazard("docker", "volume (rm|remove|prune)|system (prune|reset)", _VOLUMES),
    Hazard("docker", "compose (down|rm)|(container )?rm", _VOLUMES, given="-f?vf?|--volumes"),
    Hazard("docker", "(container )?rm", "delete containers that it does not name", given=UNKNOWN),
    Hazard("docker", "container prune", _VOLUMES),
    Hazard("docker", "(stack|service|secret|node|machine) (rm|remove)|swarm leave", TEAR_DOWN),
    # Databases
    Hazard("dropdb dropuser pg_dropcluster pg_resetwal", "", DROP),
    Hazard("mysqladmin mariadb-admin", "drop", DROP),
    Hazard("pg_restore", "", DROP, given="--clean|-c"),
    Hazard("mongorestore mongoimport", "", DROP, given="--drop"),
    Hazard(_REDIS, "(?i:flushall|flushdb|shutdown)", DROP),
    Hazard(_REDIS, "(?i:del|unlink)", DROP, given=f".*({UNKNOWN}|\\*).*"),
    Hazard("nodetool", "clearsnapshot", DROP),
    Hazard("prisma", "migrate reset", DROP),
    Hazard("prisma", "db push", DROP, given="--force-reset|--accept-data-loss"),
    Hazard("alembic flask aerich", "(db )?downgrade", DROP, unless="--sql"),
    Hazard(
        "python manage.py django-admin",
        r"(\S*manage\.py )?(flush|reset_db|reset_schema|migrate \S+ zero)",
        DROP,
    ),
    Hazard("rails rake", f"{_ANY}({_RESET_DB}|db:(schema:load|seed:replant))", DROP),
    Hazard("mix", r"ecto\.(drop|reset|rollback)", DROP),
    Hazard("flyway mvn mvnw gradle gradlew", f"{_ANY}flyway(:c|C)lean", DROP),
    Hazard("flyway", "clean", DROP),
    Hazard("liquibase", "drop-?[aA]ll|rollback.*", DROP),
    Hazard("dotnet", "ef database (drop|update 0)", DROP),
    Hazard("diesel sqlx", "(database|db) (drop|reset)", DROP),
    Hazard("dbmate goose migrate drizzle-kit", f"{_ANY}(drop|reset|down)", DROP),
    Hazard("atlas", "schema clean", DROP),
    Hazard("wp drush", "db (drop|reset|clean)|site empty|sql[-:]drop", DROP),
    Hazard("airflow", "db reset", DROP),
    # The machine
    Hazard("mke2fs mkswap mkfs newfs blkdiscard", "", _DISK, given="/dev/.*", decision="deny"),
    Hazard("wipefs", "", _DISK, given="-f?af?|--all|-o", decision="deny"),
    Hazard("sgdisk", "", _DISK, given="-[Zzod]|--zap.*|--clear|--delete.*", decision="deny"),
    Hazard("parted", rf"/dev/\S+ {_ANY}(mklabel|mktable|rm)", _DISK, decision="deny"),
    Hazard("fdisk sfdisk gdisk cfdisk", r"/dev/\S+", _DISK, unless="-l|--list|-d|--dump"),
    Hazard(
        "diskutil", r"(?i:(apfs )?(erase|zero|secure|partition|delete)\w*)", _DISK, decision="deny"
    ),
    Hazard("cryptsetup", "luksFormat|luksErase|erase", _DISK, decision="deny"),
    Hazard("nvme", "format|sanitize", _DISK, decision="deny"),
    Hazard("hdparm", "", _DISK, given="--security-erase.*", decision="deny"),
    Hazard("badblocks mdadm", "", _DISK, given=r"-\w*w\w*|--zero-superblock|--create"),
    Hazard("lvremove vgremove pvremove lvreduce pvcreate", "", _DISK),
    Hazard("zfs btrfs", "rollback|subvolume delete", _BACKUPS),
    Hazard("restic borg tmutil kopia", r"(snapshot )?(forget|prune|delete\w*)", _BACKUPS),
    Hazard("dvc", "gc", _BACKUPS),
    Hazard("shutdown reboot halt poweroff", "", _MACHINE, unless="-c"),
    Hazard("init telinit", "0|6", _MACHINE),
    Hazard("systemctl", "poweroff|reboot|halt|rescue|emergency", _MACHINE),
    Hazard("systemctl", "stop|disable|mask", "stop a service of the machine", unless="--user"),
    Hazard("killall5", "", "end every process", decision="deny"),
    Hazard("crontab", "", "erase the user's scheduled jobs", given="-i?ri?"),
    Hazard("crontab", r"\S+", "replace the user's scheduled jobs", unless="-l|-e"),
    Hazard("userdel deluser groupdel", "", _ACCESS),
    Hazard("passwd", "", _ACCESS, given="-d|-l|--delete|--lock"),
    Hazard("gpg", "", _ACCESS, given="--delete-secret.*"),
    Hazard("iptables ip6tables", "", _ACCESS, given="-F|--flush|-P"),
    Hazard("ufw nft", "disable|reset|flush", _ACCESS),
    Hazard("journalctl", "", "erase the system's logs", given="--vacuum.*"),
    Hazard("apt apt-get", "(auto)?purge", "remove packages together with their data"),
    # Conventions that many programs and project scripts share
    Hazard("*", f"(run |artisan |\\S*console )?({_RESET_DB})", DROP),
    Hazard("*", r"(\S*console )?doctrine:(database|schema):drop|(db|database) (drop|reset)", DROP),
    Hazard("*", "publish|unpublish", PUBLISH),
    Hazard("*", r"(run )?(\w+[-:])?(destroy|teardown|nuke)([-:]\w+)?", TEAR_DOWN),
)

FULLY_LISTED = frozenset(f"docker helm {_KUBE} {_REDIS} {_TERRAFORM}".split())
"""Clients with harmless uses of the deleting verbs, such as `docker rm`. Only the list counts."""

EXEMPT = frozenset(
    {"rails", "ember", "molecule", "dotnet", "pytest", "unittest", "jest", "vitest", "mocha"}
    | {"mypy", "pyright", "pylint", "flake8", "black", "isort", "eslint", "prettier", "code"}
)
"""From the shared conventions: here such a word acts on local files, or names a test."""
