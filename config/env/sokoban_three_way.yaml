# 6x6 boards whose layouts are split three ways, so that settings can be chosen on one held-out part
# and a result reported on another.
defaults: [sokoban_brief, _self_]
size: 6
held_out: validation  # the part that evaluation plays: validation or test. Training meets neither
