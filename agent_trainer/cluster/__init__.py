"""Where the model runs. The only package that imports Ray."""

import gc

# Every process that runs a model comes through here. torch and transformers bring a million
# objects that live for good, and looking for garbage among them would take a third of the time
# to start and to exit.
_collecting = gc.isenabled()
gc.disable()
try:
    import agent_trainer.cluster.worker  # noqa: F401
finally:
    gc.freeze()
    if _collecting:
        gc.enable()
