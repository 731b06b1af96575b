"""The version is set in pyproject.toml. The manifests, which cannot read it, name it once."""

import re

from tests.support.installs import ROOT, VERSION

_IMAGE_TAG = re.compile(r"(?:tokenwire-[a-z-]+:|newTag: (?:&\w+ )?)(\d[\d.]*)")


def test_the_one_image_tag_is_the_version_of_the_package():
    files = [ROOT / "README.md", ROOT / "docker-compose.yml", ROOT / "deploy/Dockerfile"]
    files += [*ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.yaml")]
    assert [tag for file in files for tag in _IMAGE_TAG.findall(file.read_text())] == [VERSION]
