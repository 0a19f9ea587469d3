"""A real virtual environment whose distributions are written by hand."""

import shutil
import venv

from tests.support.trees import write


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.config = f'python = "{folder}/bin/python"\n'
        self._site = next(folder.glob("lib/*/site-packages"))

    def install(self, name, version="1.0", *, files=None, requires=(), metadata=""):
        stem = name.replace("-", "_")
        for old in self._site.glob(f"{stem}-*.dist-info"):
            shutil.rmtree(old)
        files = [f"{stem}/__init__.py"] if files is None else files
        fields = ["Metadata-Version: 2.4", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {each}" for each in requires]
        info = f"{stem}-{version}.dist-info"
        write(self._site, dict.fromkeys(files, ""))
        write(self._site, {f"{info}/METADATA": "\n".join([*fields, metadata])})
        write(self._site, {f"{info}/RECORD": "".join(f"{file},,\n" for file in files)})
        return self


def pyproject(*requirements, name="shop", more=""):
    listed = "".join(f"    '{each}',\n" for each in requirements)
    return f'[project]\nname = "{name}"\ndependencies = [\n{listed}]\n{more}'
