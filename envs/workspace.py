"""Tasks in a shell: leave a folder in the state that a hidden script checks for."""

import re
from contextlib import closing
from typing import Any

from envs.base import StepResult
from envs.challenge import Challenge, Rejected
from envs.coding.challenge import sandbox_of
from envs.coding.env import SandboxedEnv
from envs.coding.problems import digest
from envs.coding.sandbox import Folder, Sandbox, SandboxError
from envs.findings import Findings
from envs.tables import read_rows

_COLUMNS = ("statement", "check")
_DONE = "done"
_MAX_SHOWN_CHARACTERS = 2000


def _unfenced(script: str) -> str:
    fenced = re.fullmatch(r"```\w*\n(.*)```", script.strip(), re.S)
    return fenced[1] if fenced else script


class _Workspace:
    """A sandboxed shell. Files outlast a command, but processes and `cd` do not."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._folder = sandbox, Folder()

    def run(self, script: str) -> tuple[bool, str]:
        """Runs a script up to its first failure. Returns its success and the output to show."""
        command = ["/bin/bash", "-ec", 'script=$(cat); eval "$script" </dev/null']
        result = self._sandbox.run(command, self._folder, _unfenced(script))
        end = f"Stopped: it {result.exceeded}." if result.exceeded else f"Status {result.status}."
        shown = result.output[-_MAX_SHOWN_CHARACTERS:].strip()
        return not (result.status or result.exceeded), f"{shown}\n{end}".lstrip()

    def syntax_error(self, script: str) -> str | None:
        """What bash says of a script that it cannot parse. The script is not run."""
        command = ["/bin/bash", "-O", "extglob", "-n"]
        result = self._sandbox.run(command, self._folder, _unfenced(script))
        return result.output.strip() if result.status else None

    def close(self) -> None:
        self._folder.close()


class WorkspaceEnv(SandboxedEnv):
    example = {  # noqa: RUF012
        "id": "example",
        "statement": "Make a file hello.txt that holds the word hello.",
        "check": "grep -q hello hello.txt",
    }
    _workspace: _Workspace | None = None
    template = "workspace"

    def preflight(self) -> None:
        with closing(_Workspace(self._sandbox)) as workspace:
            check = self.example["check"]
            wrong, _, right = map(workspace.run, (check, "echo hello > hello.txt", check))
        if wrong[0] or not right[0]:
            raise SandboxError(f"a check does not tell right from wrong: {right[1]}")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        info = self._begin(seed, options)
        self.close()
        self._workspace = _Workspace(self._sandbox)
        if error := self._workspace.syntax_error(self._problem["check"]):
            raise ValueError(f"mend the check of {self._problem['id']}, which is not bash: {error}")
        return self._problem["statement"], info

    def step(self, action: str) -> StepResult:
        assert self._workspace is not None
        if action.strip().casefold() != _DONE:
            return self._workspace.run(action)[1], 0.0, False, False, {}
        passed, _ = self._workspace.run(self._problem["check"])
        return "Done.", float(passed), True, False, {"success": passed}

    def close(self) -> None:
        if self._workspace:
            self._workspace.close()

    def _read(self) -> list[dict[str, str]]:
        problems: dict[str, dict[str, str]] = {}
        findings, listed = Findings(self._source[0]), []  # A repeat keeps its place in the list.
        for place, row in read_rows(*self._source, lambda names: {*_COLUMNS} <= {*names}):
            if not all(isinstance(row.get(name), str) and row[name].strip() for name in _COLUMNS):
                raise ValueError(f"{place} needs text in the columns statement and check")
            name = str(row.get("id") or digest(row["statement"]))
            findings.note_unread(row, ("id", *_COLUMNS))
            problem = {"id": name, "statement": row["statement"], "check": row["check"]}
            findings.keep_first(problems, problem, place)
            listed.append(problems[name])
        findings.report()
        return listed


class WorkspaceChallenge(Challenge):
    """The proposer builds something, then writes the check, and last the statement."""

    in_thread = True
    _workspace: _Workspace | None = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__("workspace_challenge")
        self._sandbox = sandbox_of(arguments)

    def prompt(self) -> str:
        return "The folder is empty. Build something in it."

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        self.close()
        self._workspace, self._built, self._check = _Workspace(self._sandbox), False, ""
        return super().reset(seed=seed, options=options)

    def step(self, action: str) -> StepResult:
        assert self._workspace is not None
        if self._check:
            return super().step(action)
        if self._built:
            self._check, observation = action, "Now write the task's statement."
        elif action.strip().casefold() == _DONE:
            self._built, observation = True, "Now write the shell script that checks the folder."
        else:
            observation = self._workspace.run(action)[1]
        return observation, 0.0, False, False, {}

    def parse(self, answer: str) -> str:
        return answer.strip()

    def validate(self, statement: str) -> str:
        assert self._workspace is not None
        if not self._workspace.run(self._check)[0]:
            raise Rejected("check_fails")
        with closing(_Workspace(self._sandbox)) as empty:
            if empty.run(self._check)[0]:
                raise Rejected("empty_folder_passes")
        return statement

    def problem(self, statement: str) -> dict[str, Any]:
        return {"id": digest(statement), "statement": statement, "check": _unfenced(self._check)}

    def close(self) -> None:
        if self._workspace:
            self._workspace.close()
