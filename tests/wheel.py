"""The package as a user has it after `pip install`, with no checkout in reach."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.helpers import ROOT

# Without the variables through which the checkout or another interpreter could be found.
USERS_VARIABLES = {k: v for k, v in os.environ.items() if k not in ("PYTHON", "PYTHONPATH")}


def pip_install(*destination, python=sys.executable):
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    pip = [python, "-m", "pip", "install", "--quiet", *options]
    subprocess.run([*pip, *destination, ROOT], check=True)


def environment_with_wheel(folder):
    """A new virtual environment that borrows this one's libraries. Returns its `bin` folder."""
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    libraries = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    (site / "libraries.pth").write_text("\n".join(libraries))
    pip_install("--ignore-installed", python=folder / "bin" / "python")
    return folder / "bin"
