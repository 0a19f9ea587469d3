import json

import pytest

CART = "api/src/main/java/shop/Cart.java"


def at(**artifact):
    return [{"physicalLocation": {"artifactLocation": artifact, "region": {"startLine": 3}}}]


def result(**fields):
    return {"message": {"text": "bad"}, "locations": at(uri="main.go"), **fields}


def log(*results, **run):
    return json.dumps({"version": "2.1.0", "runs": [{"results": results, **run}]})


BASES = {
    "originalUriBaseIds": {
        "TOP": {"uri": "file://ROOT/"},
        "WEB": {"uri": "web/", "uriBaseId": "TOP"},
        "JAVA": {"uri": "src/main/java", "uriBaseId": "WEB"},
        "CONTAINER": {"uri": "file:///github/workspace/"},
        "HIDDEN": {"description": {"text": "The checkout"}},
        "LOOP": {"uriBaseId": "LOOP"},
    },
    "artifacts": [{}, {"location": {"uri": "shop/Twin.java", "uriBaseId": "JAVA"}}],
}


@pytest.mark.parametrize(
    ("artifact", "path"),
    [
        ({"uri": "shop/Twin.java", "uriBaseId": "JAVA"}, "web/src/main/java/shop/Twin.java"),
        ({"index": 1}, "web/src/main/java/shop/Twin.java"),
        ({"uri": "shop/Cart.java"}, CART),
        ({"uri": "Cart.java", "uriBaseId": "%SRCDIR%"}, CART),
        ({"uri": "file://ROOT/src/%C3%A4%20b.js"}, "src/ä b.js"),
        ({"uri": "src\\ä b.js"}, "src/ä b.js"),
        *(({"uri": "main.go", "uriBaseId": b}, "main.go") for b in ("CONTAINER", "HIDDEN", "LOOP")),
    ],
)
def test_a_results_file_is_found_from_its_base(judged, artifact, path):
    (seen,) = judged("sarif", log(result(locations=at(**artifact)), **BASES)).sightings

    assert (seen.path, seen.line) == (path, 3)


def rule(name, level, **fields):
    return {"id": name, "defaultConfiguration": {"level": level}, **fields}


RULES = {
    "tool": {
        "driver": {
            "rules": [
                rule("NOTE", "note", messageStrings={"m": {"text": "{0} is {{unused}}"}}),
                rule("ERROR", "error"),
                rule("RAISED", "note"),
            ],
            "globalMessageStrings": {"g": {"text": "See [this](1)"}},
        },
        "extensions": [{"name": "pack", "rules": [rule("EXTRA", "error")]}],
    },
    "invocations": [
        {
            "ruleConfigurationOverrides": [
                {"descriptor": {"index": 2}, "configuration": {"level": "error"}}
            ]
        }
    ],
}


@pytest.mark.parametrize(
    ("fields", "message", "severity"),
    [
        ({"ruleId": "UNLISTED"}, "UNLISTED: bad", "low"),
        ({"ruleId": "NOTE"}, "NOTE: bad", "low"),
        ({"ruleId": "NOTE", "level": "error"}, "NOTE: bad", "medium"),
        ({"ruleId": "ERROR/md5"}, "ERROR/md5: bad", "medium"),
        ({"ruleIndex": 1}, "ERROR: bad", "medium"),
        ({"ruleId": "RAISED"}, "RAISED: bad", "medium"),
        ({"rule": {"index": 0, "toolComponent": {"index": 0}}}, "EXTRA: bad", "medium"),
        ({"rule": {"index": 0, "toolComponent": {"name": "pack"}}}, "EXTRA: bad", "medium"),
        ({"ruleId": "EXTRA", "ruleIndex": 0}, "EXTRA: bad", "medium"),
        (
            {"ruleIndex": 0, "message": {"id": "m", "arguments": ["x"]}},
            "NOTE: x is {unused}",
            "low",
        ),
        ({"ruleIndex": 0, "message": {"id": "g"}}, "NOTE: See this", "low"),
        ({"message": {"text": "use {{}} or {0}"}, "level": None}, "use {{}} or {0}", "low"),
    ],
)
def test_a_result_takes_what_it_leaves_out_from_its_rule(judged, fields, message, severity):
    (seen,) = judged("sarif", log(result(**fields), **RULES)).sightings

    assert (seen.message, seen.severity) == (message, severity)


def test_only_results_that_stand_count_in_every_run_and_document(judged):
    first = json.loads(
        log(
            result(ruleId="A", suppressions=[{"status": "rejected"}, {"kind": "inSource"}]),
            result(ruleId="B", suppressions=[{"kind": "external", "status": "underReview"}]),
            result(ruleId="C", baselineState="absent"),
            result(ruleId="D", baselineState="unchanged", suppressions=[]),
            result(ruleId="E", kind="pass"),
        )
    )
    first["runs"].append({"results": [result(ruleId="F", locations=[])]})

    seen = judged("sarif", f"{json.dumps(first)}\nNext\n{log(result(ruleId='G'))}")

    assert sorted(each.rule for each in seen.sightings) == ["B", "D", "F", "G"]


def test_a_report_whose_results_all_lack_their_files_is_unknown(judged):
    for seen in (
        judged("sarif", log(result(locations=at(uri="shop/Twin.java"))), code=0),
        judged("lines", "shop/Twin.java:3: warning: bad", code=0),
    ):
        assert seen.status == "unknown"
        assert "only files that the workspace lacks, such as shop/Twin.java" in seen.note


def test_among_others_such_a_result_is_kept_unless_it_is_the_systems(judged):
    names = ("main.go", "shop/Twin.java", "/usr/lib/go/os.go")

    in_sarif = judged("sarif", log(*(result(locations=at(uri=name)) for name in names)))
    in_lines = judged("lines", "".join(f"{name}:3: bad\n" for name in names))

    for seen in (in_sarif, in_lines):
        assert [each.subject for each in seen.sightings] == ["shop/Twin.java", "main.go:3"]


def test_a_tool_that_did_not_finish_is_never_clean_but_what_it_found_counts(judged):
    failed = [{"executionSuccessful": False}]
    crashed = [{"toolExecutionNotifications": [{"level": "error", "message": {"text": "No heap"}}]}]

    assert judged("sarif", '{"runs": [{"results": null}]}', code=0).status == "unknown"
    assert judged("sarif", '{"runs": []}', code=0).status == "unknown"
    assert "did not finish (No heap)" in judged("sarif", log(invocations=crashed), code=0).note
    for seen in (
        judged("sarif", log(result(), invocations=failed)),
        judged("lines", "main.go:3: bad\npanic: nil map\n", code=2),
    ):
        assert (seen.status, len(seen.sightings)) == ("partial", 1)


def test_a_file_that_eslint_cannot_parse_is_a_problem_and_is_unchecked(judged):
    notes = [result(level="error", message={"text": "Parsing error"})]
    invocation = {"executionSuccessful": False, "toolConfigurationNotifications": notes}

    seen = judged("sarif", log(invocations=[invocation]))

    assert [(each.subject, each.message) for each in seen.sightings] == [
        ("main.go:3", "Parsing error")
    ]
    assert (seen.status, seen.unchecked) == ("complete", {"main.go"})
