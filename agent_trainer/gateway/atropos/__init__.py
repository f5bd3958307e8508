"""The trajectory API of Atropos, and the token-exact route that its clients sample from."""
