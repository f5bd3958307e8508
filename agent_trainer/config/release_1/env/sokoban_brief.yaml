defaults: [sokoban, _self_]
prompt: brief
