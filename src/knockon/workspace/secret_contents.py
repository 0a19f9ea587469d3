"""Which parts of a file are secret: what the redactor learns from it, and what a diff hides."""

import re
from collections.abc import Iterator, Sequence

from knockon.store.known_secrets import SHORTEST_SECRET
from knockon.store.redact import KEY_HEADER, MARK, SHAPES, Redactor
from knockon.text import as_text, without_mark
from knockon.workspace.secret_files import is_dotenv, is_key_file, is_login_list

MAX_SECRET_FILE_BYTES = 2**20

_ASSIGNMENT = re.compile(r"""\s*+(?:export\s++)?(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|(.*))""")
_SETTING = re.compile(
    r"""(?<![\w-])([\w-]++)["']?[ \t]*+[:=][ \t]*+(?:"([^"\n]++)"|'([^'\n]++)'|([^\s"',]++))"""
)
# These go on past the first word, or past the first line.
_LINE_SETTING = re.compile(r"""(?m)^[ \t]*+([\w.-]++)[ \t]*+[:=][ \t]*+([^\s"'].*)""")
_QUOTED_LINES = re.compile(
    r"""(?m)^(?:export )?(\w++) ?= ?(?:"{3}([^"]++)|"([^"]++)"|'([^']++)')"""
)
_INDENTED_LINES = re.compile(r"(?m)^( *+)([\w.-]++): *+[|>][-+]?\r?\n((?:\1 .*\n?)++)")
_NETRC = re.compile(r"""\b(?:password|account)\s++(?:"([^"\n]++)"|(\S++))""")
_PGPASS = re.compile(r"^[^:\n]++:[\d*]++:[^:\n]++:[^:\n]++:([^\r\n]++)", re.MULTILINE)
_NAMED_VALUE = re.compile(
    r"""\s*+(?:export\s++)?(["']?(?:[A-Z_][A-Z0-9_]{0,60}|[a-z_][a-z0-9_.-]{0,40}"""
    r"""|[a-z_]{1,20}(?:[A-Z][a-z]{1,20}){1,4})["']?)\s*+(=(?!=)|:\s|:$)\s*+(.*)"""
)
_LETTERS_AND_DIGITS = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{10}")
_PUBLIC = re.compile(
    r"-----BEGIN ((?:[A-Z0-9]{1,10} )?(?:PUBLIC KEY(?: BLOCK)?|CERTIFICATE(?: REQUEST)?|CRL"
    r"|PARAMETERS))-----(?:[^-]|-(?!----))*+-----END \1-----"
    r"|^(?:ssh|ecdsa|sk)-\S++ AAAA.*|^#.*",
    re.MULTILINE,
)
_KEY_HEADER = re.compile(KEY_HEADER)
_KEY_BODY = re.compile(r"^\W*+[\w+/=-]*+(?:\\r)?(?:\\n)?\W*+$|[A-Za-z0-9+/]{20}|^\W*[\w-]+: ")


def dotenv_variables(content: bytes) -> list[tuple[str, str]]:
    variables = []
    for line in as_text(content).splitlines():
        if found := _ASSIGNMENT.match(line):
            name, double, single, bare = found.groups("")
            variables.append((name, double or single or bare.partition(" #")[0].strip()))
    return variables


def looks_generated(value: str) -> bool:
    """Whether the value has a long run of letters and digits, and is no path or address."""
    is_location = "://" in value or value.startswith(("/", "./", "~", "$"))
    return not is_location and _LETTERS_AND_DIGITS.search(value) is not None


def is_public(text: str) -> bool:
    """Whether the text holds certificates or public keys, and nothing else but comments."""
    is_armoured = "-----BEGIN" in text or " AAAA" in text
    return is_armoured and not _PUBLIC.sub("", text).strip()


def teach(redactor: Redactor, path: str, content: bytes) -> None:
    """Have the redactor hide, from now on, the secrets that this secret file holds."""
    text = as_text(content)
    if "\0" in text or len(content) > MAX_SECRET_FILE_BYTES:
        return
    lines = text.splitlines()
    # A private key shares long pieces with its public key, so only its whole lines are hidden.
    in_keys = {lines[number].strip() for number in private_key_lines(lines)}
    redactor.hide((line for line in in_keys if "-----" not in line), in_pieces=False)
    if is_key_file(path):
        if not in_keys:
            redactor.hide(map(str.strip, _PUBLIC.sub("", text).splitlines()))
    elif is_login_list(path):
        for entry in (*_NETRC.finditer(text), *_PGPASS.finditer(text)):
            password = "".join(entry.groups(""))
            if len(password) >= SHORTEST_SECRET:
                redactor.hide([password])
            else:  # By itself it could be any word.
                redactor.hide([entry[0]], in_pieces=False)
    else:
        pairs = [(name, "".join(value)) for name, *value in _SETTING.findall(text)]
        if is_dotenv(path):
            pairs = dotenv_variables(content)
        else:
            whole = _LINE_SETTING.findall(text)
            redactor.learn((name, value.partition(" #")[0].strip()) for name, value in whole)
        redactor.learn(_lines_of_values(text))
        redactor.learn([*pairs, *(("", line) for line in lines if "://" in line)])
        generated = (value for _, value in pairs if looks_generated(value))
        redactor.hide(generated, in_pieces=is_dotenv(path))


def _lines_of_values(text: str) -> Iterator[tuple[str, str]]:
    """Yield each line of the values that have several, with the name of its setting."""
    values = [(name, "".join(value)) for name, *value in _QUOTED_LINES.findall(text)]
    values += [(name, value + "\n") for _, name, value in _INDENTED_LINES.findall(text)]
    for name, value in values:
        if "\n" in value and "-----BEGIN" not in value:
            yield from ((name, line.strip()) for line in value.splitlines())


def private_key_lines(lines: Sequence[str]) -> Iterator[int]:
    """Yield the numbers, from 0, of the lines of private keys, quoted or indented as they may be.

    Code that only names a key's header has no lines of a key after it.
    """
    is_inside = False
    for number, line in enumerate(lines):
        if _KEY_HEADER.search(line):
            is_inside = line.rfind("-----END") < line.rfind("-----BEGIN")
            yield number
        elif is_inside and "-----END" in line:
            is_inside = False
            yield number
        elif is_inside and _KEY_BODY.search(line):
            yield number
        else:
            is_inside = False


def without_key(line: str) -> str:
    """One of `private_key_lines`, with only what stands around the key left."""
    return SHAPES.sub(MARK, line) if _KEY_HEADER.search(line) else MARK


def without_value(path: str, line: str) -> str:
    """A line of a secret file with no more than the name of its setting left."""
    line = without_mark(line).rstrip()
    is_all_secret = is_key_file(path) or is_login_list(path)
    found = None if is_all_secret else _NAMED_VALUE.match(line)
    if found:
        name, sign, value = found.groups()
        return f"{name}{sign}{MARK if value else ''}"
    return MARK if line else ""
