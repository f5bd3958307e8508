"""Runs the model's code under bubblewrap: no network, a private folder, and limits."""

import json
import math
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from envs.base import check_count

MAX_OUTPUT_BYTES = 2**20
MAX_DISK_BYTES = 2**28

_POLL_SECONDS, _EXIT_SECONDS = 0.02, 5
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_INSIDE = "/sandbox-folder"  # A name that no Python is installed under.
_STARTED = b"started\n"
# The limits that the kernel keeps for each process. `Sandbox._excess` watches their sums.
_LAUNCHER = """
import os, resource, sys
for name, most in zip(("DATA", "FSIZE", "NPROC", "CPU", "CORE"), map(int, sys.argv[1:6])):
    kind = getattr(resource, "RLIMIT_" + name)
    if most >= 0 and not 0 <= resource.getrlimit(kind)[1] < most:
        resource.setrlimit(kind, (most, most))
os.write(1, b"started\\n")
os.execv(sys.argv[6], sys.argv[6:])
"""


class SandboxError(Exception):
    """The sandbox or the judge cannot run. That is never the code's fault, and never a score."""


@dataclass(frozen=True)
class Result:
    status: int
    output: str  # Both streams.
    exceeded: str | None = None  # The limit that stopped it, in words.


class Folder:
    """The only folder that the code can write. After a run, the host opens no file in it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="sandbox"))
        self.work = self.path / "work"
        for part in (self.work, self.path / "tmp"):
            part.mkdir()

    def close(self) -> None:
        """Deletes the folder by rm and chmod, which follow no links and take any depth or mode."""
        if subprocess.run(["rm", "-rf", self.path], capture_output=True).returncode:
            subprocess.run(["chmod", "-R", "u+rwx", self.path], capture_output=True)
            subprocess.run(["rm", "-rf", self.path], check=True)


@dataclass(frozen=True)
class Sandbox:
    """`config/env/code.yaml` explains the fields."""

    sandbox: str = "bubblewrap"
    python: str | None = None
    seconds: float = 10
    memory_mb: int = 1024
    processes: int = 64

    def __post_init__(self) -> None:
        if self.sandbox not in ("bubblewrap", "none_i_accept_the_risk"):
            raise ValueError(
                f"sandbox must be bubblewrap or none_i_accept_the_risk, not {self.sandbox!r}"
            )
        if type(self.seconds) not in (int, float) or not 0 < self.seconds < math.inf:
            raise ValueError(f"seconds must be a number above 0, not {self.seconds!r}")
        check_count("memory_mb", self.memory_mb, 64)
        check_count("processes", self.processes, 4)

    @property
    def interpreter(self) -> str:
        found = shutil.which(str(Path(self.python).expanduser())) if self.python else sys.executable
        if not found:
            raise SandboxError(f"there is no program {self.python}: correct env.python")
        return str(Path(found).absolute())

    def run(self, command: list[str], folder: Folder, given: str = "") -> Result:
        """Runs a command with `given` as standard input, and ends every process that it started."""
        confined = self.sandbox == "bubblewrap"
        home = _INSIDE if confined else str(folder.work)
        variables = {
            "PATH": f"{Path(self.interpreter).parent}:/usr/local/bin:/usr/bin:/bin",
            "HOME": home,
            "TMPDIR": "/tmp" if confined else str(folder.path / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONHASHSEED": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
        }
        # Older kernels count all of the user's processes against the limit, outside ones too.
        processes = 2 * self.processes if confined and _kernel() >= (5, 14) else -1
        limits = (self.memory_mb << 20, MAX_DISK_BYTES, processes, math.ceil(self.seconds) + 5, 0)
        launch = [self.interpreter, "-IS", "-c", _LAUNCHER, *map(str, limits), *command]
        with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as about:
            source.write(given.encode(errors="replace"))
            source.seek(0)
            with subprocess.Popen(
                [*self._walls(folder, about.fileno()), *launch] if confined else launch,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder.path if confined else folder.work,
                env=variables,
                pass_fds=[about.fileno()] if confined else [],
                start_new_session=True,
            ) as process:
                output, exceeded = self._attend(process, about.fileno(), folder)
        if _STARTED not in output:
            cause = output.decode(errors="replace").strip()[:300] or f"it {exceeded}"
            raise SandboxError(
                f"the sandbox did not start ({cause}). bubblewrap needs user namespaces: have them "
                "allowed, or go without by env.sandbox=none_i_accept_the_risk"
            )
        text = output.partition(_STARTED)[2].decode(errors="replace")
        return Result(process.returncode, text, exceeded)

    def _walls(self, folder: Folder, about: int) -> list[str]:
        if not (bwrap := shutil.which("bwrap")):
            raise SandboxError(
                "bubblewrap is not installed, and the model's code needs a sandbox: install it, or "
                "run that code with all your own rights by env.sandbox=none_i_accept_the_risk"
            )
        scratch = str(folder.path / "tmp")
        readable = (*_SYSTEM, *_prefixes(self.interpreter))
        return [
            *(bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
            *("--info-fd", str(about), "--proc", "/proc", "--dev", "/dev"),
            *("--bind", scratch, "/tmp", "--bind", scratch, "/dev/shm"),
            *("--bind", str(folder.work), _INSIDE, "--chdir", _INSIDE),
            *(part for path in readable for part in ("--ro-bind-try", path, path)),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--"),
        ]

    def _attend(
        self, process: subprocess.Popen[bytes], about: int, folder: Folder
    ) -> tuple[bytes, str | None]:
        assert process.stdout is not None
        pipe, output, exceeded = process.stdout.fileno(), b"", None
        deadline = time.monotonic() + self.seconds
        try:
            while exceeded is None:
                ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                ready = select.select([pipe], [], [], 0 if ended else _POLL_SECONDS)[0]
                output += (chunk := os.read(pipe, 2**16) if ready else b"")
                if ended and not chunk:
                    return output, _too_much_disk(folder)
                if ready and not chunk:  # It has closed its output, and goes on.
                    time.sleep(_POLL_SECONDS / 10)
                if len(output) > MAX_OUTPUT_BYTES:
                    exceeded = f"printed over {MAX_OUTPUT_BYTES >> 20} MB"
                elif time.monotonic() > deadline:
                    exceeded = f"took over {self.seconds:g} s"
                elif _STARTED in output:
                    exceeded = self._excess(_first_process(about)) or _too_much_disk(folder)
            return output, exceeded
        finally:
            with suppress(ProcessLookupError, PermissionError):  # It has ended.
                os.killpg(process.pid, signal.SIGKILL)  # The sandbox's first process goes with it.
            _wait_for_end(_first_process(about))

    def _excess(self, first: int | None) -> str | None:
        """Names the process or memory limit that is exceeded, if any, from the sandbox's /proc."""
        threads = pages = 0
        with suppress(OSError):  # It has just ended.
            for entry in Path(f"/proc/{first}/root/proc").iterdir() if first else ():
                with suppress(OSError):
                    if entry.name.isdigit():
                        fields = (entry / "stat").read_bytes().rpartition(b")")[2].split()
                        threads, pages = threads + int(fields[17]), pages + int(fields[21])
                if threads > self.processes:
                    return f"ran over {self.processes} processes and threads"
        too_much = pages * os.sysconf("SC_PAGE_SIZE") > self.memory_mb << 20
        return f"used over {self.memory_mb} MB of memory" if too_much else None


def _first_process(about: int) -> int | None:
    """The host's pid for the sandbox's first process. None if there is no sandbox."""
    try:
        return int(json.loads(os.pread(about, 4096, 0))["child-pid"])
    except ValueError:
        return None


def _wait_for_end(first: int | None) -> None:
    """Waits for the sandbox's first process to end. The kernel ends all the others before it."""
    deadline, status = time.monotonic() + _EXIT_SECONDS, Path(f"/proc/{first}/status")
    with suppress(OSError):
        while "zombie" not in status.read_text() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS / 10)


def _too_much_disk(folder: Folder) -> str | None:
    total, folders = 0, [str(folder.path)]
    while folders and total <= MAX_DISK_BYTES:
        with suppress(OSError), os.scandir(folders.pop()) as entries:  # Files come and go.
            for entry in entries:
                total += max(2**14, entry.stat(follow_symlinks=False).st_size)  # Caps file count.
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return f"wrote over {MAX_DISK_BYTES >> 20} MB" if total > MAX_DISK_BYTES else None


@cache
def _prefixes(interpreter: str) -> list[str]:
    code = "import sys; print(sys.prefix, sys.base_prefix, sep='\\n')"
    found = subprocess.run([interpreter, "-I", "-c", code], capture_output=True, text=True)
    if found.returncode:
        raise SandboxError(f"{interpreter} is not a working Python: correct env.python")
    prefixes = found.stdout.splitlines()
    return prefixes if interpreter.startswith(tuple(prefixes)) else [*prefixes, interpreter]


def _kernel() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.partition("-")[0].split(".")[:2])
