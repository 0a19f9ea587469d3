"""The round trip of a unified diff is in tests/adaptation/test_prediction.py."""

from hypothesis import assume
from hypothesis import strategies as st

from knockon.gate.patches import read_patch
from knockon.prediction.dry_run import DryRun
from knockon.schemas.calls import Draft
from knockon.schemas.tree import Entry
from tests.support.fuzzing import as_on_windows, fuzz, is_plain, mangled

CODEX = """*** Begin Patch
*** Add File: my café/new.py
+x = 1
*** Update File: a.py
*** Move to: b.py
@@ def f():
 one
-two
+three
*** End of File
*** Delete File: old.py
*** End Patch
"""
DIFF = """--- a/a.py\t2020-01-01
+++ b/a.py
@@ -1,2 +1,2 @@
 one
-two
+three
\\ No newline at end of file
diff --git a/new.py b/new.py
--- /dev/null
+++ "b/new.py"
@@ -0,0 +1 @@
+x = 1
--- a/old.py
+++ /dev/null
@@ -1 +0,0 @@
-gone
"""
PATCHES = mangled(CODEX, DIFF)
LINES = st.lists(
    st.sampled_from(["", " ", "é", "@@", "+a", "-- b", "*** End Patch", "*** Add File: z", "\x0c"]),
    max_size=5,
)


def rehearsed(text, patch):
    tree = {"a.py": Entry(kind="file", blob="old", mode=0o644, size=len(text))}
    return DryRun(tree, lambda _: text.encode(), read_patch(patch))


@fuzz(200, patch=PATCHES)
def test_a_damaged_patch_names_only_files_that_it_mentions_and_can_be_tried(patch):
    drafts = read_patch(patch)

    assert all(draft.path in patch and draft.moved_to in patch for draft in drafts)
    assert drafts or not patch.startswith("*** Begin Patch\n*** Add File: my")
    untouched = not any("a.py" in (draft.path, draft.moved_to) for draft in drafts)
    if untouched:
        assert rehearsed("one\ntwo\n", patch)["a.py"].blob == "old"
    else:
        assert all(change.before != change.after for change in rehearsed("two\n", patch).changes())


@fuzz(100, patch=PATCHES)
def test_a_patch_reads_alike_with_a_bom_and_crlf(patch):
    assume(is_plain(patch))

    assert read_patch(as_on_windows(patch)) == read_patch(patch)


@fuzz(100, added=LINES, kept=LINES, old=LINES, new=LINES)
def test_a_codex_patch_gives_the_files_that_it_was_made_from(added, kept, old, new):
    def text(lines, mark=""):
        return "".join(f"{mark}{line}\n" for line in lines)

    kept = ["start", *kept]
    patch = (
        f"*** Begin Patch\n*** Add File: n.py\n{text(added, '+')}*** Update File: a.py\n@@\n"
        f"{text(kept, ' ')}{text(old, '-')}{text(new, '+')}*** End Patch\n"
    )

    after = rehearsed(text(kept + old), patch)

    assert [draft.path for draft in read_patch(patch)] == ["n.py", "a.py"]
    assert read_patch(patch)[0] == Draft(path="n.py", content=text(added))
    assert after.read(after["a.py"].blob).decode() == text(kept + new)
