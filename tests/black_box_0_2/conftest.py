import shutil
import signal

import pytest

from tests.black_box_0_2.support import HERE, ROWS, TEST_ROWS, write_jsonl


@pytest.fixture(scope="module", autouse=True)
def working_folder(tmp_path_factory):
    """The tests of one file share a folder, which starts with the user's code and rows."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("home"))
        patch.delenv("AGENT_TRAINER_TOKEN", raising=False)
        patch.setenv("OPENAI_API_KEY", "none")
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        shutil.copy(HERE / "mine.py", ".")
        write_jsonl("rows.jsonl", ROWS)
        write_jsonl("test.jsonl", TEST_ROWS)
        yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
