"""Finds statements that destroy data, in what is handed to a database's client."""

import re

from knockon.gate.effects import Effects
from knockon.shell.options import read_options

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


def destructive_statement(sql: str) -> str:
    """The start of the first one, or empty."""
    sql = sql[:MAX_SQL_CHARS]
    if found := destructive_method(sql):
        return found
    code = _NOT_CODE.sub(" ", sql)
    own = set(_TEMPORARY.findall(code))
    for statement in re.split(r";|\n(?=\\|(?i:drop|truncate|flush))", code):
        if own and own.intersection(_DROPS_ONE.findall(statement)):
            continue
        # The `WHERE` of a subquery bounds nothing.
        unbounded = _ROWS.match(statement) and not _BOUNDED.search(_outer(statement))
        if unbounded or _ALWAYS.match(statement):
            return " ".join(statement.split(maxsplit=6)[:6])[:60]
    return ""


def _outer(statement: str) -> str:
    if statement.lstrip()[:4].lower() == "with":
        return statement
    return _INNER.sub("()", statement)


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
        judge_sql(effects, call.stdin)  # The catalog knows a verb from a key.
    elif call.program not in EMBEDDED:
        judge_sql(effects, *texts, call.stdin)
    elif any(map(destructive_statement, (*texts, call.stdin))):
        # The database is a file, so where it lies decides.
        file = next(iter(read_options(call.argv[1:], "-cmd -init -c").operands), ":memory:")
        effects.touch("" if file == ":memory:" else file, "edit")
