import contextlib
import random
import sqlite3

import pytest

from knockon.client.format_version import FORMAT_VERSION
from knockon.errors import KnockonError
from knockon.runtime.recording.actions import Call, Outcome
from knockon.runtime.state import State
from knockon.schemas.events import to_json
from knockon.schemas.records import Action, Feedback, Prompt
from knockon.schemas.settings.root import Config
from knockon.store.kv import pack
from tests.support.disk import on_disk


def told(text):
    return "feedback.sent", Feedback(session="s1", findings=(), text=text)


def open_state(folder):
    return State(folder, folder / "state", Config())


def test_events_of_any_size_come_back_exact_and_numbering_survives_a_restart(tmp_path):
    texts = ["short", "odd \udce9 \0", "long é " * 50_000]
    first = open_state(tmp_path)
    first.log.append([told(text) for text in texts])
    first.close()

    second = open_state(tmp_path)
    second.log.append([told("later")])

    assert [(e.seq, e.data.text) for e in second.log.after(0)] == [*enumerate([*texts, "later"], 1)]
    assert second.log.uuid == first.log.uuid
    second.close()


def test_subscribers_hear_of_their_records_in_log_order_even_if_one_appends_or_fails(tmp_path):
    state = open_state(tmp_path)
    heard = []

    def answer(event_type, feedback):
        if feedback.text == "question":
            state.log.append([told("answer")])
        raise RuntimeError("This listener is broken")

    state.log.subscribe(Feedback, answer)
    state.log.subscribe(Feedback, lambda kind, record: heard.append((kind, record.text)))
    state.log.subscribe(Prompt, lambda event_type, record: heard.append("a prompt"))

    state.log.append([told("question"), told("aside")])

    texts = ["question", "aside", "answer"]
    assert heard == [("feedback.sent", text) for text in texts]
    assert [event.data.text for event in state.log.after(0)] == texts
    state.close()


def test_ids_count_each_kind_of_record_and_go_on_after_a_restart(watch):
    project = watch({"a": "1"}, only=[])
    assert [project.edit({"a": "2"}), project.edit({"a": "3"})] == ["a1", "a2"]

    project.restart()

    log = project.runtime.state.log
    assert (log.next_id(Action), log.next_ids(Prompt, 2)) == ("a3", ["u1", "u2"])


def test_a_batch_that_cannot_be_stored_leaves_no_event_and_no_gap(tmp_path):
    state = open_state(tmp_path)
    with pytest.raises(ValueError, match="over the store's limit"):
        state.log.append([told("small"), told("\0" * 1_700_000)])
    state.log.append([told("next")])

    assert [(event.seq, event.data.text) for event in state.log.after(0)] == [(1, "next")]
    state.close()


def test_a_history_in_a_newer_format_is_refused_and_left_untouched(tmp_path):
    state = open_state(tmp_path)
    header = to_json({"version": FORMAT_VERSION + 1})
    state.log.driver.transact(lambda tx: tx.set(pack("format"), header))
    state.close()
    (state.folder / "blobs/incoming/theirs").write_text("may matter to the newer release")
    before = on_disk(state.folder)

    with pytest.raises(KnockonError, match=r"It was left as it is\. Upgrade Knockon\."):
        open_state(tmp_path)
    assert on_disk(state.folder) == before


def test_a_call_adds_little_to_the_log_however_much_it_says(watch):
    project = watch({"a": "0"}, only=[])
    file, dice = project.runtime.state.folder / "log.sqlite", random.Random(0)

    def growth(text):
        actions, before = project.runtime.actions, size_of(file)
        for number in range(50):
            call = Call(tool="Bash", input=text())
            action = project.run(actions.begin(project.session, call))
            (project.root / "a").write_text(str(number))
            project.run(actions.end(action.id, Outcome(output=text())))
        return (size_of(file) - before) / 50

    assert growth(lambda: "make test") < 2_000
    assert growth(lambda: " ".join(str(dice.random()) for _ in range(2000))) < 8_000


def size_of(file):
    with contextlib.closing(sqlite3.connect(file)) as database:
        (pages,) = database.execute("PRAGMA page_count").fetchone()
    return pages * 4096
