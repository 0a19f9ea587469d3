"""npm workspaces that use the real tsc, vitest and jest from `make clients`."""

import json
import os
import shutil
from pathlib import Path

from tests.end_to_end.agents import require

_CLIENTS = Path(__file__).parents[2] / ".cache" / "clients"
_PROGRAMS = {"typescript": "tsc", "vitest": "vitest", "jest": "jest"}
OPTIONS = {"strict": True, "module": "esnext", "moduleResolution": "bundler", "types": []}

PRICES = "packages/prices/src/index.ts"
CART = "packages/cart/src/index.ts"
CART_TEST = "packages/cart/src/cart.test.ts"
FAILING_TEST = f"{CART_TEST}::total > adds tax"
"""What fails once `* 2` in `PRICES` is anything else."""


def typescript_workspace(folder=""):
    """The files of an npm workspace in which the package `cart` imports the package `prices`."""
    options = OPTIONS | {"target": "es2022", "skipLibCheck": True}
    tsconfig = json.dumps({"compilerOptions": options, "exclude": ["**/*.test.ts"]})
    files = {
        "package.json": json.dumps(
            {"workspaces": ["packages/*"], "devDependencies": {"typescript": "*", "vitest": "*"}}
        ),
        "packages/prices/package.json": json.dumps(
            {"name": "@shop/prices", "type": "module", "main": "src/index.ts"}
        ),
        "packages/prices/tsconfig.json": tsconfig,
        PRICES: "export function withTax(net: number): number {\n  return net * 2;\n}\n",
        "packages/cart/package.json": json.dumps(
            {
                "name": "@shop/cart",
                "type": "module",
                "scripts": {"test": "vitest"},
                "dependencies": {"@shop/prices": "*"},
            }
        ),
        "packages/cart/tsconfig.json": tsconfig,
        CART: (
            'import { withTax } from "@shop/prices";\n\n'
            "export function total(items: number[]): number {\n"
            "  return withTax(items.reduce((sum, item) => sum + item, 0));\n}\n"
        ),
        CART_TEST: (
            'import { describe, expect, test } from "vitest";\n'
            'import { total } from "./index";\n\n'
            'describe("total", () => {\n'
            '  test("adds tax", () => {\n    expect(total([1, 2])).toBe(6);\n  });\n'
            '  test("is zero for nothing", () => {\n    expect(total([])).toBe(0);\n  });\n});\n'
        ),
    }
    return {os.path.join(folder, path): text for path, text in files.items()}


def install(root, *tools):
    """Lay out `root/node_modules` as `npm install` would, once the project's files are there."""
    require(shutil.which("node"), "Node is not installed")
    modules = root / "node_modules"
    (modules / ".bin").mkdir(parents=True, exist_ok=True)
    for tool in tools or ("typescript", "vitest"):
        source = (_CLIENTS / tool / "node_modules").resolve()
        require(source.is_dir(), f"{tool} is not installed; `make clients` installs it")
        for package in source.iterdir():
            if package.name[0] != "." and not (modules / package.name).exists():
                (modules / package.name).symlink_to(package)
        program = Path(".bin", _PROGRAMS[tool])
        (modules / program).symlink_to((source / program).readlink())
    for manifest in root.glob("packages/*/package.json"):
        link = modules / json.loads(manifest.read_text())["name"]
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(manifest.parent, link.parent))
