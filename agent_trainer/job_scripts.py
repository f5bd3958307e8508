"""`agent-trainer slurm`: writes the SLURM job scripts for this installation."""

import argparse
import os
import re
import shlex
import sys
from pathlib import Path

from agent_trainer.errors import UserError

# A wheel holds the scripts inside the package; a checkout has them beside it.
_PACKAGED = Path(__file__).parent / "_slurm"
_CHECKOUT = Path(__file__).parents[1]

# The script lines that set paths. In the checkout, those paths are relative to it.
_LOCATION = re.compile(r"^(python|program|scripts)=.*$", re.M)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default="slurm", help="default: %(default)s")
    parser.add_argument("--force", action="store_true", help="replace scripts that differ")


def run(options: argparse.Namespace) -> int:
    folder = Path(options.folder).expanduser()
    scripts = {folder / name: text for name, text in _scripts(folder.resolve()).items()}
    differing = [p for p, text in scripts.items() if p.exists() and p.read_bytes() != text]
    if differing and not options.force:
        raise UserError(
            f"{folder} already has a different {', '.join(path.name for path in differing)}, so "
            "nothing was written: choose another folder, or add --force to replace what is there"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in scripts.items():
        path.write_bytes(text)
        if path.suffix == ".sh":
            path.chmod(path.stat().st_mode | 0o111)
    train = shlex.quote(str(folder / "train.sbatch"))
    print(
        f"Wrote {', '.join(path.name for path in scripts)} to {folder}.\n"
        f"They run {sys.executable}, unless PYTHON names another interpreter.\n"
        "Every node must see both paths. If either moves, write the scripts again.\n\n"
        "Submit a job with your site's options before the script, and overrides after it:\n"
        f"  sbatch --gpus=1 --cpus-per-task=8 --mem=64G --time=4:00:00 {train} experiment=pomdp_3b"
    )
    return 0


def _scripts(folder: Path) -> dict[str, bytes]:
    """The job scripts by file name, with this installation's paths filled in.

    SLURM runs a copy of a script, which cannot find the other scripts by itself.
    """
    if _PACKAGED.is_dir():  # -P keeps a project's own `envs` and `analysis` off the import path.
        source, program = _PACKAGED, ["-P", "-m", "agent_trainer"]
    else:
        source, program = _CHECKOUT / "slurm", [str(_CHECKOUT / "main.py")]
    locations = {
        "python": shlex.quote(sys.executable),
        "program": f"({shlex.join(program)})",
        "scripts": shlex.quote(str(folder)),
    }

    def located(path: Path) -> bytes:
        text = path.read_text(encoding="utf-8")
        return os.fsencode(_LOCATION.sub(lambda line: f"{line[1]}={locations[line[1]]}", text))

    paths = sorted(path for path in source.iterdir() if path.suffix in (".sbatch", ".sh"))
    return {path.name: located(path) for path in paths}
