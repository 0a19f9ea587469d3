import json

from tests.support.levels import on, writable
from tests.support.node import (
    CART,
    FAILING_TEST,
    OPTIONS,
    PRICES,
    install,
    typescript_workspace,
)
from tests.support.tracking import real_tree
from tests.support.trees import write

TYPESCRIPT = json.dumps({"devDependencies": {"typescript": "*"}})
WRONG = 'export const count: number = "one";\n'


def tsconfig(options=(), **rest):
    return json.dumps({"compilerOptions": OPTIONS | dict(options), **rest})


def installed(watch, files, tool, **arguments):
    project = watch(files, only=["tsc" if tool == "typescript" else tool], **arguments)
    install(project.root, tool)
    return project


def told(project):
    return [(f["subject"], f["verdict"], f["causes"][0]["action"]) for f in project.findings()]


@on("namespaces", "bubblewrap 0.9", "landlock")
def test_breaking_one_package_fails_a_test_in_another_with_a_confirmed_cause(machine, watch):
    project = installed(watch, typescript_workspace(), "vitest")
    assert project.wait()["vitest"]["measures"]["passed"] == 2

    guilty = project.replace(PRICES, "* 2", "* 3")
    project.replace(CART, "export", "// The sum, with tax.\nexport")
    before = real_tree(project.root)

    assert told(project) == [(FAILING_TEST, "confirmed", guilty)]
    assert project.findings()[0]["line"] == 6
    assert real_tree(project.root) == before


def test_a_type_error_across_packages_is_new_and_an_old_one_is_not(watch):
    files = typescript_workspace("web") | {"web/packages/prices/src/old.ts": WRONG}
    project = watch(files, only=["tsc"])
    install(project.root / "web", "typescript")
    project.replace(f"web/{CART}", "export", "// The sum, with tax.\nexport")
    assert (project.findings(), project.wait()["tsc"]["preexisting"]) == ([], 1)

    guilty = project.replace(f"web/{PRICES}", "net: number", "net: number, rate: number")

    assert told(project) == [(f"web/{CART}:5", "confirmed", guilty)]
    assert project.findings()[0]["message"] == "TS2554: Expected 2 arguments, but got 1."


def test_references_are_followed_and_nothing_is_built_in_the_workspace(watch):
    options = {"composite": True, "outDir": "dist", "rootDir": "src"}
    info = {"tsBuildInfoFile": "../node_modules/.tmp/app.tsbuildinfo"}
    files = {
        "package.json": TYPESCRIPT,
        "tsconfig.json": '\ufeff{\r\n"files": [], // All.\r\n"references": [{"path": "app"},]}',
        "lib/tsconfig.json": tsconfig(options),
        "lib/src/a.ts": "export const one = 1;\n",
        "app/tsconfig.json": tsconfig(options | info, references=[{"path": "../lib"}]),
        "app/src/é.ts": 'import { one } from "../../lib/src/a";\r\nlet n: number = one;\r\n',
        "examples/demo/tsconfig.json": tsconfig(),
        "examples/demo/a.ts": WRONG,
    }
    project = installed(watch, files, "typescript")
    tsc = project.wait()["tsc"]
    assert (tsc["status"], tsc["preexisting"], tsc["unchecked"]) == ("complete", 0, ())

    guilty = project.replace("lib/src/a.ts", "1", '"1"')
    before = real_tree(project.root)

    assert told(project) == [("app/src/é.ts:2", "confirmed", guilty)]
    assert real_tree(project.root) == before


def test_a_syntax_error_does_not_pass_for_the_end_of_a_type_error(watch):
    files = {"package.json": TYPESCRIPT, "tsconfig.json": tsconfig(), "a.ts": "export {};\n"}
    project = installed(watch, files, "typescript")
    project.edit({"a.ts": WRONG})
    project.wait()

    project.edit({"b.ts": "export const = ;\n"})

    assert {finding["path"] for finding in project.findings()} == {"a.ts", "b.ts"}


def test_importing_a_package_that_only_lacks_its_build_is_no_finding(watch):
    manifest = json.dumps({"name": "@shop/prices", "types": "./dist/index.d.ts"})
    files = typescript_workspace() | {"packages/prices/package.json": manifest}
    project = installed(watch, files, "typescript")

    project.edit({"packages/cart/src/more.ts": 'export { withTax } from "@shop/prices";\n'})

    assert project.findings() == []
    assert project.wait()["tsc"]["unchecked"] == (CART, "packages/cart/src/more.ts")


def test_a_tool_that_is_not_installed_matters_only_once_its_files_change(watch):
    project = watch(typescript_workspace() | {"app.py": ""}, only=["tsc", "vitest", "jest"])
    project.edit({"app.py": "x = 1\n"})
    observers = project.wait()
    assert [each["checked"] for each in observers.values()] == [True] * 3
    assert [name for name, each in observers.items() if each["idle"]] == ["jest"]
    assert observers["vitest"]["note"] == (
        "In packages/cart: vitest is not installed in node_modules. Install the project's "
        'packages, or set skip = ["vitest"] under [observers].'
    )

    project.replace(PRICES, "* 2", "* 3")

    assert [project.wait()[name]["status"] for name in ("tsc", "vitest")] == ["unknown"] * 2


def test_old_errors_stay_old_when_the_tool_is_installed_later(watch):
    files = {"package.json": TYPESCRIPT, "tsconfig.json": tsconfig(), "a.ts": WRONG}
    project = watch(files, only=["tsc"])
    project.wait()

    project.act(lambda: install(project.root, "typescript"))
    project.edit({"b.ts": "export {};\n"})

    assert (project.findings(), project.wait()["tsc"]["preexisting"]) == ([], 1)


@on("linux 6.8")
def test_tests_that_may_reach_a_database_are_held(machine, watch):
    manifest = json.dumps({"dependencies": {"pg": "*"}, "devDependencies": {"jest": "*"}})
    project = installed(watch, {"package.json": manifest, "a.test.js": ""}, "jest")

    assert "held, since package.json names the database driver pg" in project.wait()["jest"]["note"]


def test_jest_runs_with_the_scripts_options_and_a_probe_runs_one_file(watch, tmp_path):
    log = tmp_path / "ran"
    passing = 'test("zone", () => expect(process.env.ZONE).toBe("here"));\n'
    files = {
        "package.json": json.dumps({"scripts": {"test": "ZONE=here jest -c unit.json --watch"}}),
        "unit.json": json.dumps({"testRegex": "spec.js$", "transform": {}}),
        "a.spec.js": f'require("fs").appendFileSync("{log}", "a");\n{passing}',
        "b.spec.js": 'test("old", () => expect(1).toBe(2));\ntest.skip("later", () => {});\n',
        "c.spec.js": 'require("./gone");\n',
        "other.test.js": 'test("not chosen", () => expect(1).toBe(2));\n',
        "fixtures/app/package.json": "{}",
        "fixtures/app/d.spec.js": f'require("fs").appendFileSync("{log}", "d");\n',
    }
    project = installed(watch, files, "jest", config=writable(tmp_path))
    assert project.wait()["jest"]["measures"] == {"tests": 4, "passed": 1, "failed": 2}
    lane = project.runtime.scheduler.lanes[0]
    old = sorted(lane.ledger.inherited, key=lambda sighting: sighting.path)
    assert [(s.rule, s.subject, s.message) for s in old] == [
        (
            "failed",
            "b.spec.js::old",
            "Error: expect(received).toBe(expected) // Object.is equality",
        ),
        ("collection", "c.spec.js", "Cannot find module './gone' from 'c.spec.js'"),
    ]

    answers = project._runner.run(lane.runner.probe(project.runtime.recorder.head, old, known=old))

    assert ([a.presence for a in answers], log.read_text()) == (["present", "present"], "a")


@on("namespaces", "landlock")
def test_vitest_loads_a_setup_file_from_a_package_for_a_browser_like_environment(machine, watch):
    environment = (
        "export default { name: 'page', transformMode: 'web', viteEnvironment: 'client', "
        "setup: () => ({ teardown() {} }) };"
    )
    settings = "{ environment: './page.js', setupFiles: ['matchers/dist/setup.js'] }"
    files = {
        "package.json": json.dumps({"type": "module", "scripts": {"test": "vitest"}}),
        "page.js": environment,
        "vitest.config.js": f"export default {{ test: {settings} }};",
        "price.js": "export const price = 2;",
        "a.test.js": (
            'import { expect, test } from "vitest";\nimport { price } from "./price.js";\n'
            'test("price", () => expect(price).toBe(globalThis.two));\n'
        ),
    }
    project = installed(watch, files, "vitest")
    package = {"package.json": '{"type": "module"}', "dist/setup.js": "globalThis.two = 2;"}
    write(project.root / "node_modules/matchers", package)
    assert project.wait()["vitest"]["measures"]["passed"] == 1

    guilty = project.replace("price.js", "2", "3")

    assert told(project) == [("a.test.js::price", "confirmed", guilty)]
