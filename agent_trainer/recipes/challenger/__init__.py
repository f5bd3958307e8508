"""One model sets problems and solves them."""
