"""Every library that the package imports is declared, and not only brought by another."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.paths import ROOT

# The first is in the standard library of newer Pythons, and the second stands in for it.
ZSTD = {"compression", "backports"}


def plain(name):
    return re.sub(r"[-_.]", "-", re.match(r"[\w.-]+", name)[0]).lower()


def test_each_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = [line for name in extras if name not in ("test", "dev") for line in extras[name]]
    declared = set(map(plain, project["dependencies"] + optional))
    code = "\n".join(path.read_text() for path in ROOT.glob("crawler/**/*.py"))
    imported = set(re.findall(r"(?m)^ *(?:import|from(?= \S+ import)) (\w+)", code))
    libraries = imported - sys.stdlib_module_names - ZSTD - {"crawler"}
    owners = packages_distributions()
    assert "aiohttp" in libraries
    assert [n for n in libraries if not declared & set(map(plain, owners.get(n, [n])))] == []
