import pytest

from knockon.schemas.tree import Change, Entry
from knockon.workspace.blobs.blobs import Blobs
from knockon.workspace.diff.renames import find_renames

TEXT = "import os\nimport sys\nprint(os.name)\nprint(sys.argv)\n"


def renames(folder, gone, new):
    blobs = Blobs(folder)

    def entry(text):
        return Entry(kind="file", blob=blobs.put(text.encode()), size=len(text))

    changes = [Change(path=path, before=entry(text), after=None) for path, text in gone.items()]
    changes += [Change(path=path, before=None, after=entry(text)) for path, text in new.items()]
    return find_renames(changes, blobs)


@pytest.mark.parametrize(
    ("gone", "new", "expected"),
    [
        ({"a": "\0"}, {"b": "\0"}, {"a": "b"}),
        ({"a": TEXT}, {"b": TEXT + "exit()\n", "c": "import os\n"}, {"a": "b"}),
        ({"a": TEXT}, {"b": "import os\nsomething else entirely\n"}, {}),
        ({"a": TEXT}, {"b": TEXT, "c": TEXT}, {}),
        ({"a": ""}, {"b": ""}, {}),
        ({"p/i": "", "p/s/i": ""}, {"q/i": "", "q/s/i": ""}, {"p/i": "q/i", "p/s/i": "q/s/i"}),
    ],
)
def test_a_rename_needs_one_clearly_best_match(tmp_path, gone, new, expected):
    assert renames(tmp_path, gone, new) == expected


def test_a_large_folder_moved_and_edited_is_paired_file_by_file(tmp_path):
    gone = {f"old/{n}": f"{TEXT}number = {n}\n" for n in range(1000)}
    new = {f"new/{n}": f"{TEXT}number = {n}\nmore\n" for n in range(1000)}
    assert renames(tmp_path, gone, new) == {f"old/{n}": f"new/{n}" for n in range(1000)}


def test_large_files_are_paired_by_a_sample_of_their_lines(tmp_path):
    one, other = ("".join(f"{name} {n:020}\n" for n in range(200_000)) for name in "ab")
    found = renames(
        tmp_path, {"one": one, "small": TEXT}, {"1": one[999:], "2": other, "3": TEXT * 2}
    )
    assert found == {"one": "1", "small": "3"}
