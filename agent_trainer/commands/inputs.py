"""Digests of what an evaluation or a collection depends on, apart from its settings."""

import os
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from pydantic import BaseModel

import agent_trainer
import envs
from agent_trainer.config import identity
from agent_trainer.config.schema import Config, DatasetConfig
from agent_trainer.model.loading import folder_of
from agent_trainer.session import Session
from agent_trainer.store.adapters import base_of
from agent_trainer.training.first_weights import named_model
from agent_trainer.user_code.files import digest_of, files_behind
from agent_trainer.user_code.fingerprint import fingerprint
from agent_trainer.user_code.given import Given

OUR_CODE = "the code of agent-trainer or of its libraries"

_DECIDING_LIBRARIES = ("transformers", "math-verify", "reasoning-gym")
_MAX_READ_BYTES = 2**26  # A larger file is identified by its size and modification time.
_MAX_FOLDER_FILES = 20_000


def evaluation_inputs(session: Session) -> dict[str, str]:
    """The digests of an evaluation's inputs, named files included, by a name for messages."""
    config, inputs = session.config, dict(session.inputs)
    settings = identity.evaluation_settings(config)
    named = [*settings.values(), *_from_python(config)]
    inputs |= {str(file): digest_of(file) for file in files_behind(named)}
    for key, value in settings.items():
        if (key.startswith("env.") or ".env_args." in key) and _is_data_folder(value, config):
            inputs[value] = _of_files(_files_within(Path(value).expanduser()))
    models = [config] if config.eval.agent == "model" else []
    for model in [*models, *session.frozen_configs.values()]:
        if model.model.path and model.sampler.backend != "api":
            inputs[f"the model {model.model.path}"] = _of_model(named_model(model.model.path))
    if any(_has_tools(task.env_args.dataset) for task in config.mix.values()):
        # A tool that times out is part of its episode. Elsewhere the episode fails, and is retried.
        inputs["rollout.env_timeout_seconds"] = str(config.rollout.env_timeout_seconds)
    for task in session.tasks:
        count = task.problems._evaluated(config.eval.episodes)
        problems = [task.problems.evaluation(n).options for n in range(count)]
        inputs[f"the problems of {task.name}"] = fingerprint(problems)
    return inputs | {OUR_CODE: _of_our_code()}


def collection_inputs(session: Session) -> dict[str, str]:
    """The digests of the files that a collection names, and of its model if that is a folder."""
    path = session.config.model.path
    is_folder = path is not None and Path(path).is_dir()
    return session.inputs | ({f"the model {path}": _of_model(str(path))} if is_folder else {})


def _has_tools(dataset: DatasetConfig | None) -> bool:
    return bool(dataset and (dataset.tools or dataset.mcp_servers or dataset.environment_factory))


def _from_python(value: object) -> Iterator[Given]:
    """Yields the objects passed from Python, of which flattened settings keep only the names."""
    if isinstance(value, Given):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from _from_python(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _from_python(item)


def _of_model(path: str) -> str:
    """A digest of a model and its base: a folder's files, or the revision of a hub model."""
    digests = []
    for name in dict.fromkeys([path, base_of(path)]):
        if Path(name).is_dir():
            digests.append(_of_files(file for file in Path(name).iterdir() if file.is_file()))
        else:
            digests.append(folder_of(name).name)
    return fingerprint(digests)


def _of_our_code() -> str:
    packages = (Path(package.__path__[0]) for package in (agent_trainer, envs))
    files = [file for one in packages for kind in ("*.py", "*.j2") for file in one.rglob(kind)]
    versions = [
        [found.version for found in metadata.distributions(name=name)]
        for name in _DECIDING_LIBRARIES
    ]
    return fingerprint([_of_files(files), versions])


def _of_files(files: Iterable[Path]) -> str:
    def of_file(file: Path) -> object:
        status = file.stat()
        is_large = status.st_size > _MAX_READ_BYTES
        return (status.st_size, status.st_mtime_ns) if is_large else digest_of(file)

    return fingerprint([(file.name, of_file(file)) for file in sorted(files)])


def _is_data_folder(value: object, config: Config) -> bool:
    """Whether a setting names a folder of data. One that holds the runs would always change."""
    # Unlike pathlib's, these take any text, such as a prompt that is too long for a file name.
    if not isinstance(value, str) or not os.path.isdir(os.path.expanduser(value)):  # noqa: PTH111, PTH112
        return False
    runs = identity.new_folder(config).resolve()
    return not runs.is_relative_to(Path(value).expanduser().resolve())


def _files_within(folder: Path) -> list[Path]:
    found = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return [file for file, _ in zip(found, range(_MAX_FOLDER_FILES), strict=False)]
