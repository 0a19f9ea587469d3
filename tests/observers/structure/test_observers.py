import pytest
from pydantic import ValidationError

from knockon.schemas.settings.root import Config

ALL = ["complexity", "coupling", "regression", "maintenance", "debt", "scaling", "architecture"]
LAYERS = '[observers.architecture]\nlayers = ["shop.web", "shop.store"]'
SQUARE = "def pairs(xs):\n    return [(a, b) for a in xs for b in xs]\n"


def branchy(complexity, name="route"):
    tests = "".join(f"    if x == {n}:\n        return {n}\n" for n in range(complexity - 1))
    return f"def {name}(x):\n{tests}    return None\n"


def importing(count, stem="m"):
    return "".join(f"import {stem}{n}\n" for n in range(count))


def modules(count, stem="m", text=""):
    return {f"{stem}{n}.py": text for n in range(count)}


def told(project):
    return [(f["rule"], f["path"], f["severity"]) for f in project.findings()]


def cause(finding):
    return finding["verdict"], finding["causes"][0]["action"]


def projection(project, name):
    (only,) = project.wait()[name]["projections"]
    return only


def test_a_complex_new_function_is_advice_with_a_proven_cause(watch):
    project = watch({"a.py": branchy(3)}, only=["complexity"])
    action = project.edit({"b.py": branchy(16)})
    project.edit({"a.py": branchy(15)})

    (finding,) = project.findings()

    assert finding["message"] == "route has a complexity of 16, over the limit of 15."
    assert (finding["severity"], finding["advice"]) == ("medium", True)
    assert cause(finding) == ("confirmed", action)
    assert not project.stop()


def test_a_function_that_was_complex_is_reported_only_once_it_grows_markedly(watch):
    project = watch({"a.py": branchy(20), "b.py": branchy(15, "other")}, only=["complexity"])

    project.edit({"a.py": branchy(22, "renamed"), "b.py": branchy(16, "other")})
    assert told(project) == [("complex", "b.py", "low")]

    project.edit({"a.py": branchy(25, "renamed")})
    assert told(project)[1:] == [("grew", "a.py", "medium")]


def test_fan_out_is_reported_when_it_jumps_or_passes_the_limit(watch):
    files = {**modules(9), "a.py": importing(1), "b.py": importing(8)}
    project = watch(files, only=["coupling"], config="[observers.coupling]\nlimit = 8")

    project.edit({"a.py": importing(6), "b.py": importing(9)})

    assert told(project) == [("jump", "a.py", "medium"), ("fan-out", "b.py", "low")]


def test_facades_types_and_other_peoples_modules_are_no_coupling(watch):
    project = watch({**modules(20), "a.py": "", "b.py": "", "p/__init__.py": ""}, only=["coupling"])
    typed = "if TYPE_CHECKING:\n" + importing(20).replace("import", "    import")

    project.edit({"a.py": typed, "b.py": importing(20, "theirs"), "p/__init__.py": importing(20)})

    assert told(project) == []


def test_a_change_under_untested_code_is_a_regression_risk(watch):
    files = {"core.py": branchy(2), **modules(6, text="import core\n")}
    project = watch(files, only=["regression"])

    project.edit({"core.py": f"# Why.\n{branchy(2)}\n{branchy(2, 'helper')}"})
    assert (told(project), projection(project, "regression")["value"]) == ([], 0)

    project.edit({"core.py": branchy(3)})
    assert told(project) == [("blast-radius", "core.py", "low")]
    assert projection(project, "regression")["value"] == 7

    project.edit({"tests/test_all.py": importing(6)})
    assert (told(project), projection(project, "regression")["value"]) == ([], 1.1)


def test_untested_examples_are_no_regression_risk(watch):
    files = {"core.py": branchy(2), **modules(6, "examples/m", "import core\n")}
    project = watch(files, only=["regression"])

    project.edit({"core.py": branchy(3)})

    assert (told(project), projection(project, "regression")["value"]) == ([], 1)


def test_mending_a_syntax_error_does_not_make_the_files_old_troubles_new(watch):
    project = watch({"a.py": f"{branchy(20)}{SQUARE}def (\n"}, only=["complexity", "scaling"])
    project.wait()

    project.edit({"a.py": f"{branchy(20)}{SQUARE}"})

    assert told(project) == []


def test_only_a_file_that_is_both_complex_and_often_changed_is_a_hotspot(watch):
    files = {"hot.py": branchy(41), "plain.py": branchy(2), "still.py": branchy(200)}
    config = "[observers.maintenance]\nthreshold = 100"
    project = watch(files, only=["maintenance"], config=config)
    assert "not enough data" in projection(project, "maintenance")["text"]

    for n in range(3):
        assert told(project) == []
        names = list(files) if n == 0 else ["hot.py", "plain.py"]
        action = project.edit({name: f"{files[name]}N = {n}\n" for name in names})

    (finding,) = project.findings()
    assert (finding["path"], finding["score"]) == ("hot.py", 120)
    assert cause(finding) == ("confirmed", action)


def test_debt_that_creeps_up_is_reported_projected_and_signalled(watch):
    project = watch({"a.py": branchy(10)}, only=["debt"])
    assert projection(project, "debt")["value"] is None

    for step in range(1, 6):
        project.edit({f"b{step}.py": branchy(16, f"f{step}")})
        assert told(project) == []

    assert projection(project, "debt")["text"] == (
        "The debt is 30 points. Going by the last 5 changes, it will be about 60 "
        "(80% interval: 60 to 60)."
    )
    assert ("decline", "debt.debt") in project.runtime.findings.signals.open
    project.edit({"a.py": branchy(30)})
    assert told(project) == [("debt", "a.py", "low")]


def test_a_new_quadratic_loop_weighs_more_where_more_depends_on_it(watch):
    files = {"old.py": SQUARE, "core.py": "", "leaf.py": "", **modules(3, text="import core\n")}
    project = watch(files, only=["scaling"])

    project.edit({f"{name}.py": SQUARE.replace("xs", name) for name in ("core", "leaf")})

    assert [(f["path"], f["score"]) for f in project.findings()] == [
        ("core.py", 12),
        ("leaf.py", 3),
    ]
    assert projection(project, "scaling")["value"] == 18


def test_a_new_cycle_is_one_finding_that_outlasts_a_syntax_error(watch):
    files = {"a.py": "import b\n", "b.py": "import c\n", "c.py": ""}
    project = watch(files, only=["architecture"])
    action = project.edit({"c.py": "import a\n"})

    (finding,) = project.findings()
    assert finding["message"] == "It makes an import cycle: c.py -> a.py -> b.py -> c.py."
    assert (finding["severity"], finding["advice"]) == ("medium", True)
    assert cause(finding) == ("confirmed", action)

    project.edit({"b.py": "import c\ndef (\n"})
    seen = project.wait()["architecture"]
    assert (list(seen["unchecked"]), seen["measures"]) == (["b.py"], {})
    assert [each["id"] for each in project.findings()] == [finding["id"]]

    project.edit({"b.py": ""})
    assert told(project) == []


def test_imports_that_do_not_run_at_load_or_only_pass_through_a_package_are_no_cycle(watch):
    files = {"p/__init__.py": "from .a import A\n", "p/a.py": "from p import b\n", "p/b.py": ""}
    project = watch(files, only=["architecture"])
    lazy = "if TYPE_CHECKING:\n    from .a import A\ndef f():\n    from . import a\n"

    project.edit({"p/b.py": f"from . import c\nimport p.c\n{lazy}", "p/c.py": ""})

    assert told(project) == []


def test_a_cycle_is_found_when_the_module_that_closes_it_arrives(watch):
    project = watch({"a.py": "import b\n"}, only=["architecture"])
    project.wait()

    project.edit({"b.py": "import a\n"})

    assert told(project) == [("cycle", "b.py", "medium")]


def test_an_import_that_points_up_the_layers_sends_the_agent_back(watch):
    files = {f"src/shop/{name}.py": "" for name in ("__init__", "web/views", "store", "storefront")}
    project = watch(files, only=["architecture"], config=LAYERS)
    upward = "def f():\n    from shop.web import views\n"
    project.edit({"src/shop/web/views.py": "import shop.store\n", "src/shop/storefront.py": upward})
    assert told(project) == []

    project.edit({"src/shop/store.py": upward})

    (finding,) = project.findings()
    assert (finding["subject"], finding["advice"]) == ("src/shop/store.py:2", False)
    assert finding["message"] == (
        "It imports src/shop/web/views.py, but shop.store is a layer below shop.web. "
        "Move what it needs down, or pass that in from above."
    )
    assert "src/shop/store.py:2" in str(project.stop())


def test_a_layer_that_holds_no_module_is_named(watch):
    project = watch({"shop/web.py": ""}, only=["architecture"], config=LAYERS)

    assert project.wait()["architecture"]["note"] == (
        "No module is in shop.store; check layers under [observers.architecture]."
    )


def test_a_layer_that_is_written_as_a_path_is_refused():
    with pytest.raises(ValidationError, match="write 'src/shop' as it is imported"):
        Config.model_validate({"observers": {"architecture": {"layers": ["src/shop"]}}})


def test_a_hub_is_a_module_that_is_much_used_and_uses_much(watch):
    users = modules(8, "user", "import hub, helpers\n")
    project = watch({**modules(8), "hub.py": importing(8), "helpers.py": ""}, only=["architecture"])

    project.edit(users)

    assert told(project) == [("hub", "hub.py", "low")]


def test_renaming_troubled_code_is_nothing_new(watch):
    body = f"{importing(20)}{branchy(40)}{SQUARE}"
    project = watch({**modules(20), "a.py": f"import b\n{body}", "b.py": "import a\n"}, only=ALL)
    project.wait()

    project.edit({"a.py": None, "z.py": f"# Moved.\nimport b\n{body}", "b.py": "import z\n"})

    assert told(project) == []


def test_a_project_without_python_has_no_use_for_them(watch):
    project = watch({"index.ts": ""}, only=ALL)

    assert all(each["idle"] for each in project.wait().values())
