import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.slow

# In a process of its own, because a peak cannot be reset.
SCRIPT = """
import random, resource, sys
import agent_trainer.cluster
from agent_trainer.model.allocator import reuse_freed_memory
from agent_trainer.trajectory import Sample
from tests.models import learner_for, model_pair

def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

rng = random.Random(0)
model = model_pair("qwen2", vocab_size=152_000, hidden_size=8, num_hidden_layers=1)[1]
learner = learner_for(model, "learner.micro_batch_tokens=16384")
rows = [tuple(rng.choices(range(152_000), k=4096)) for _ in range(4)]
samples = [Sample(str(n), 0, r[:3072], r[3072:], None, (1.0,) * 1024) for n, r in enumerate(rows)]
reuse_freed_memory()
before = peak()
assert learner.update(samples, 1).metrics["train/grad_norm"] > 0
print(peak() - before)
"""


def test_a_large_vocabulary_never_holds_all_its_logits():
    grown = int(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=ROOT))
    assert grown < 2**30  # All logits would take 10 GB, and those of the replies 2.5.
