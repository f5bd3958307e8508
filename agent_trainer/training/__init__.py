"""The parts of a training run around its loop: where it starts, scoring, records and saving."""
