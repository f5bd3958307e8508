# POMDP Sokoban with one line of instructions, for a model that cannot read.
defaults: [sokoban, _self_]
prompt: brief
