"""Lets Vite load packages through a copy's links, which lead outside the folder that it serves."""

import json
import re
from dataclasses import replace
from posixpath import join

from knockon.observers.node.tests_suites import Suite, config_files
from knockon.workspace.mirror.mirror import Mirror

_NAME = "knockon.vitest.config.mjs"
_WRAPPER = """\
import project from {config};
export default async (env) => {{
  const own = await (typeof project === "function" ? project(env) : project);
  const allow = [...(own.server?.fs?.allow ?? []), {workspace}];
  return {{ ...own, server: {{ ...own.server, fs: {{ ...own.server?.fs, allow }} }} }};
}};
"""


def is_refused_link(message: str, mirror: Mirror) -> bool:
    """Whether a test failed on a package that it reached at its real path."""
    real = rf"(?:Cannot find module|Failed to load).*{re.escape(str(mirror.workspace))}/"
    return not mirror.mounted and re.search(real, message) is not None


def allowing_links(suite: Suite, mirror: Mirror) -> Suite:
    """The suite with a configuration that wraps its own. No option of vitest's can do this."""
    is_named = [option.partition("=")[0] in ("--config", "-c") for option in suite.options]
    named = [o.partition("=")[2] for o, it in zip(suite.options, is_named, strict=True) if it]
    found = (config_files(tool, suite.folder, mirror.tree) for tool in ("vitest", "vite"))
    usual = [path for paths in found for path in paths if ".config." in path]
    config = next(iter([*(join(suite.folder, name) for name in named), *usual]), None)
    wrapper = mirror.root.resolve() / suite.folder / _NAME
    if config is None or wrapper.resolve() != wrapper:
        return suite
    places = {"config": mirror.view / config, "workspace": mirror.workspace}
    wrapper.write_text(_WRAPPER.format(**{k: json.dumps(str(v)) for k, v in places.items()}))
    others = (option for option, it in zip(suite.options, is_named, strict=True) if not it)
    return replace(suite, options=(*others, f"--config={_NAME}"))
