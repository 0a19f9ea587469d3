"""Records a store with a commit's own code, for later releases to open: `make store COMMIT=…`."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from tests.compatibility import releases, stores
from tests.compatibility.story import QUESTIONS, UNDONE, Story


def record(commit: str, scratch: Path) -> str:
    root, export = scratch / "shop", scratch / "export.jsonl"
    (scratch / "home").mkdir()
    python = releases.install(commit, scratch / "release")
    env = {
        "PATH": f"{python.parent}:{os.defpath}",
        "HOME": str(scratch / "home"),
        "KNOCKON_HOME": str(scratch / "state"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    story = Story(python, root, env)
    try:
        story.tell()
        state = Path(story.ask("status")["state"])
        answers = {question: story.ask(question) for question in QUESTIONS}
    finally:
        story.knockon("stop")
    story.knockon("export", str(export))
    document = stores.save(root, state)
    document |= {"export": export.read_text().splitlines(), "answers": answers, "undone": UNDONE}

    text = _one_entry_to_a_line(document)
    text = text.replace(str(state), stores.STATE).replace(str(root), stores.WORKSPACE)
    # A blob is named after its content, so a path in one cannot be replaced.
    unchanged = json.dumps(document["blobs"])
    for path in map(str, (scratch, releases.CHECKOUT, sys.prefix, sys.base_prefix, Path.home())):
        if (at := (text + unchanged).find(path + "/")) >= 0:
            near = (text + unchanged)[max(0, at - 200) : at + 200]
            sys.exit(f"Nothing was saved, since the store holds the path {path}:\n{near}")
    return text


def _one_entry_to_a_line(document: dict[str, object]) -> str:
    def lines(part: object) -> str:
        if isinstance(part, dict):
            entries = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items())
            return "{\n" + ",\n".join(entries) + "\n}"
        assert isinstance(part, list)
        return "[\n" + ",\n".join(map(json.dumps, part)) + "\n]"

    return "{" + ",\n".join(f'"{key}": {lines(part)}' for key, part in document.items()) + "}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    commit = releases.short_id(parser.parse_args().commit)
    file = stores.FOLDER / f"{commit}.json"
    if file.exists():
        sys.exit(f"{file} exists, and a released store is never changed.")
    with tempfile.TemporaryDirectory(prefix="knockon-release-") as scratch:
        file.write_text(record(commit, Path(scratch).resolve()))
    print(f"Wrote {file.relative_to(releases.CHECKOUT)}.")


if __name__ == "__main__":
    main()
