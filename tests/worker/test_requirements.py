"""The releases of other packages that pyproject.toml admits."""

import tomllib

from packaging.requirements import Requirement

from tests.support.installs import ROOT


def admitted(name, releases):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["vllm"]
    (requirement,) = (each for each in map(Requirement, requirements) if each.name == name)
    return list(requirement.specifier.filter(releases))


def test_the_vllm_extra_admits_only_the_releases_that_were_run_or_read():
    releases = [f"0.{minor}.0" for minor in range(31, 38)]
    assert admitted("vllm", releases) == ["0.32.0", "0.35.0", "0.36.0"]


def test_no_jinja_is_admitted_on_which_chat_templates_fail():
    assert admitted("jinja2", ["3.1.0", "3.1.4", "3.1.6"]) == ["3.1.6"]
