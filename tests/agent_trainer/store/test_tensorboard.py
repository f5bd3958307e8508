"""TensorBoard's own reader finds the run's metrics."""

import shutil

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import jsonl, train


def test_it_has_every_metric_once_for_each_step_after_a_resume_too(tmp_path, warm_model):
    settings = (f"model.path={warm_model}", "log.tensorboard=true", "run.eval_every=2")
    train(tmp_path, *settings, "run.steps=3", "run.save_every=2")
    shutil.rmtree(tmp_path / "checkpoints" / "step_3")  # As if it had been killed before that save.
    train(tmp_path, *settings, "run.steps=4")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    rows = jsonl(tmp_path / "metrics.jsonl")
    names = {name for row in rows for name, value in row.items() if value is not None} - {
        "step",
        "format_version",
    }
    assert set(events.Tags()["scalars"]) == names
    for name in names:
        known = [row for row in rows if row.get(name) is not None]
        assert [point.step for point in events.Scalars(name)] == [row["step"] for row in known]
        assert [p.value for p in events.Scalars(name)] == pytest.approx(
            [row[name] for row in known]
        )
