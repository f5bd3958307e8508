"""Text environments, with their solvers and teachers. Importing this registers them."""

import gymnasium

gymnasium.register("agent_trainer/Sokoban-v0", entry_point="envs.sokoban:SokobanEnv")
