import gc
import os

# One thread each, since tests run side by side. Set before torch is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

from agent_trainer.environment_variables import set_library_defaults

set_library_defaults()

import pytest
import torch
from hypothesis import HealthCheck, settings

from agent_trainer.errors import UserError
from agent_trainer.model.loading import load_tokenizer
from tests.helpers import SMOLLM2, train
from tests.libraries import offline  # noqa: F401  It is a fixture.

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


def pytest_collection_finish():
    gc.freeze()  # What the test modules imported.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def smollm2_tokenizer():
    try:
        return load_tokenizer(SMOLLM2)
    except UserError as error:
        pytest.skip(f"needs {SMOLLM2} from the Hugging Face hub: {error}")


@pytest.fixture(scope="session")
def warm_model(tmp_path_factory):
    """A small model that mostly writes well-formed Sokoban replies, and sometimes wins."""
    folder = tmp_path_factory.mktemp("warm")
    train(folder, "warm_start.steps=120", "warm_start.lr=1e-2", "run.steps=0")
    return folder / "checkpoints" / "step_0" / "model"


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Runs then go to `runs/` there."""
    monkeypatch.chdir(tmp_path)
