# POMDP Sokoban on 6x6 boards, with training, validation and test layouts.
# Settings can so be chosen on one held-out part, and a result reported on the other.
defaults: [sokoban_brief, _self_]
size: 6
held_out: validation  # the part that evaluation plays: validation or test. Training meets neither
