"""Where the model runs. The only package that imports Ray."""
