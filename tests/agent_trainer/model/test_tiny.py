from itertools import product

import torch
from torch import cosine_similarity

from agent_trainer.config.schema import TinyConfig
from agent_trainer.model.loading import load_model, load_tokenizer
from agent_trainer.model.tiny import build_tiny


def test_rows_start_the_more_alike_the_more_cells_they_share(tmp_path):
    rows = [" ".join(cells) for cells in product("#_X", repeat=4)]
    build_tiny(tmp_path, rows, TinyConfig(layers=1, width=256, heads=2), 64, 0)
    tokenizer, model = load_tokenizer(str(tmp_path)), load_model(tmp_path, torch.device("cpu"))
    ids = [tokenizer.encode(row) for row in ("# # # #", "# # # _", "# # _ _", "X X _ _")]
    assert {len(own) for own in ids} == {1}
    for weight in (model.get_input_embeddings().weight, model.lm_head.weight):
        first, *others = (weight[own] for own in ids)
        near, middle, far = (cosine_similarity(first, other).item() for other in others)
        assert near > middle + 0.1 > far + 0.2
