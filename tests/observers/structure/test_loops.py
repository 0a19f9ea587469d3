from textwrap import indent

import pytest

from knockon.observers.structure.functions import read_facts


def kinds(body):
    text = "def work(self, orders, users, db):\n" + indent(body, "    ")
    facts = read_facts(text.encode())
    assert facts.parsed
    return [loop.kind for loop in facts.slow_loops]


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("for a in orders:\n  for b in orders:\n    see(a, b)", "quadratic"),
        ("for i, a in enumerate(orders):\n  for b in orders[i + 1:]:\n    see(b)", "quadratic"),
        ("for i in range(len(users)):\n  for j in range(i, len(users)):\n    see(j)", "quadratic"),
        ("return [u for o in orders for u in users if u.id == o.user]", "quadratic"),
        ("for o in orders:\n  for u in users.values():\n    see(o, u)", "nested"),
        ("for o in orders:\n  db.execute('select * from t where id = ?', [o])", "query"),
        ("return [User.objects.get(id=o.user) for o in orders]", "query"),
        ("for o in load():\n  requests.get(o.url)", "request"),
        ("for o in orders:\n  subprocess.run(['lp', o])", "process"),
        ("for o in orders:\n  with open(self.log, 'a') as f:\n    f.write(o)", "file"),
    ],
)
def test_a_loop_that_scales_badly_is_found(body, kind):
    assert kinds(body) == [kind]


@pytest.mark.parametrize(
    "body",
    [
        "for o in orders:\n  for line in o.lines:\n    see(line)",
        "for o in orders:\n  lines = load(o)\n  for line in lines:\n    see(line)",
        "for k in orders:\n  for line in users[k]:\n    see(line)",
        "for o in orders:\n  for c in COLOURS:\n    see(o, c)",
        "for o in orders:\n  for c in ('red', 'green'):\n    see(o, c)",
        "sizes = [1, 2]\nfor o in orders:\n  for s in sizes:\n    see(o, s)",
        "for o in orders[:3]:\n  for u in users:\n    see(o, u)",
        "for o in orders:\n  see(o)\nfor u in users:\n  see(u)",
        "for o in orders:\n  if o.bad:\n    raise Error([u.name for u in users])",
        "for o in orders:\n  if o.due:\n    db.execute('select 1 from t')\n    break",
        "for attempt in range(self.retries):\n  requests.get(self.url)",
        "for batch in split(orders):\n  db.execute('insert into t values ?', batch)",
        "for row in db.execute('select * from t'):\n  see(row)",
        "for sql in self.statements:\n  db.execute(sql)",
        "for o in orders:\n  db.terminal.write_text(o)",
        "for path in orders:\n  see(open(path), path.read_text())",
        "for o in orders:\n  see(self.session.get(o.key), self.objects.get(o), o.execute(db))",
    ],
)
def test_a_look_alike_loop_is_left_alone(body):
    assert kinds(body) == []


def test_a_bom_crlf_and_accents_read_like_a_clean_file():
    text = "def café(xs):\n    for a in xs:\n        for b in xs:\n            print('é')\n"

    odd = read_facts(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())

    assert odd == read_facts(text.encode())
    assert [(each.name, each.complexity) for each in odd.functions] == [("café", 3)]


def test_code_that_nests_deeper_than_python_recurses_is_still_measured():
    text = "def f(xs):\n    for x in xs:\n        y = " + " + ".join(["x"] * 900)

    assert [each.complexity for each in read_facts(text.encode()).functions] == [2]
