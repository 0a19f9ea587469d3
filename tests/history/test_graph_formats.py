from tests.support.pasts import Past, Routes, fleet_of

PLANTED = '"]; <script>&lt;`$$\\N\x1b[2J\n%%{x}%% #1; fa:fa-x é'


def drawn(tmp_path, format):
    past = Past(tmp_path / "shop")
    past.find(past.act('a"\udcff.py'), path="b.py", subject=PLANTED)
    return Routes.of(fleet_of(tmp_path, past)).get("graph", format=format)


def test_text_stays_inside_its_label_in_dot(tmp_path):
    lines = drawn(tmp_path, "dot").splitlines()

    assert lines[:3] == [
        "digraph causation {",
        "  rankdir=LR;",
        r'  f1 [label="f1 \"]; <script>&amp;lt;`$$\\N\\x1b[2J\\n%%{x}%% #1; fa:fa-x é",'
        " shape=hexagon];",
    ]
    assert '  a1 -> f1 [label="suspected", style=dashed];' in lines
    assert any(line.endswith(r'[label="a\"\\udcff.py", shape=note];') for line in lines)


def test_text_stays_inside_its_label_in_mermaid(tmp_path):
    lines = drawn(tmp_path, "mermaid").splitlines()

    assert lines[:2] == [
        "flowchart LR",
        '  f1{{"f1 #34;#93;#59; #60;script#62;#38;lt#59;#96;#36;#36;#92;N#92;x1b#91;2J#92;n'
        '#37;#37;#123;x#125;#37;#37; #35;1#59; fa#58;fa-x é"}}',
    ]
    assert "  a1 -.->|suspected| f1" in lines
