"""Results of missions, made as snapshots on a track of a watched project."""

from knockon.codemap.modules import folders_above
from knockon.missions.verify.work import read_work
from knockon.schemas.tree import Change, Entry


def fork(project, files):
    """The base, and a result that has `{path: text or bytes}` written; `None` deletes."""
    recorder, blobs = project.runtime.recorder, project.runtime.state.blobs
    tree, entries = recorder.tracker.tree, {}
    for path, content in files.items():
        entries[path] = None
        if content is not None:
            data = content if isinstance(content, bytes) else content.encode()
            mode = tree[path].mode if path in tree else 0o644
            entries[path] = Entry(kind="file", blob=blobs.put(data), mode=mode, size=len(data))
            for folder in (f for f in folders_above(path) if f and f not in tree):
                entries[folder] = Entry(kind="folder", mode=0o755)
    changes = [Change(path=p, before=tree.get(p), after=entries[p]) for p in sorted(entries)]
    return recorder.head, project.fork("mission", recorder.head, changes)


def work_of(project, files):
    return project.run(read_work(project.runtime, *fork(project, files)))
