"""Print each dependency's lower bound in pyproject.toml as a pin."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = {name: needs for name, needs in project["optional-dependencies"].items() if name != "dev"}
for requirement in sum(extras.values(), project["dependencies"]):
    print(requirement.replace(">=", "=="))
