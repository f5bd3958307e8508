# How the first evaluation and training seeds of each preset began in the first release.
sokoban:
  eval:
    observation: |-
      # # #
      _ S _
      _ X _
      Position: (1, 2) | Step: 0 | Boxes on target: 0/1
    problem_id: 59bec5324645
  train:
    observation: |-
      _ X _
      # S _
      # # #
      Position: (3, 2) | Step: 0 | Boxes on target: 0/1
    problem_id: 68d9df83c6dc
  system_prompt: |-
    You are playing Sokoban on a board of 5 rows and 5 columns, with a wall all round its edge. Push every box onto a target; there is 1 box. Walking into a box pushes it one cell, if that cell is free. You cannot pull a box.

    Symbols: # wall, _ floor, O target, X box, √ box on a target, P you, S you on a target, ? not seen yet.

    Each turn you see only the 3x3 cells around you, with you in the centre. Keep a map of the whole board: copy your last map, then write in what you see now.
    Positions are (row, column), counted from 0 at the top left.

    In <think>, write MAP: with 5 rows of 5 symbols, then PLAN: with one sentence. In <answer>, write one move: Up, Down, Left or Right.

    An example from another game:

    You see:
    # # #
    O P #
    X _ #
    Position: (1, 3) | Step: 0 | Boxes on target: 0/1
    You reply:
    <think>MAP:
    # # # # #
    # ? O P #
    # ? X _ #
    # ? ? ? #
    # # # # #
    PLAN: Explore.</think><answer>Down</answer>

    You see:
    O _ #
    X P #
    _ _ #
    Position: (2, 3) | Step: 1 | Boxes on target: 0/1
    You reply:
    <think>MAP:
    # # # # #
    # ? O _ #
    # ? X P #
    # ? _ _ #
    # # # # #
    PLAN: Push the box up.</think><answer>Down</answer>
sokoban_brief:
  eval:
    observation: |-
      # # #
      _ S _
      _ X _
      Position: (1, 2) | Step: 0 | Boxes on target: 0/1
    problem_id: 59bec5324645
  train:
    observation: |-
      _ X _
      # S _
      # # #
      Position: (3, 2) | Step: 0 | Boxes on target: 0/1
    problem_id: 68d9df83c6dc
  system_prompt: Play Sokoban.
sokoban_classic:
  eval:
    observation: |-
      # # # # # #
      # P _ # _ #
      # _ _ _ _ #
      # O X _ _ #
      # _ # # _ #
      # # # # # #
      Position: (1, 1) | Step: 0 | Boxes on target: 0/1
    problem_id: 1d14b2532639
  train:
    observation: |-
      # # # # # #
      # _ _ # _ #
      # # _ _ _ #
      # _ _ _ X #
      # P # _ O #
      # # # # # #
      Position: (4, 1) | Step: 0 | Boxes on target: 0/1
    problem_id: b98f47939a20
  system_prompt: |-
    You are playing Sokoban on a board of 6 rows and 6 columns, with a wall all round its edge. Push every box onto a target; there is 1 box. Walking into a box pushes it one cell, if that cell is free. You cannot pull a box.

    Symbols: # wall, _ floor, O target, X box, √ box on a target, P you, S you on a target, ? not seen yet.

    Each turn you see the whole board.
    Positions are (row, column), counted from 0 at the top left.

    In <think>, write MAP: with 6 rows of 6 symbols, then PLAN: with one sentence. In <answer>, write up to 2 moves, separated by ||: Up, Down, Left or Right.

    An example from another game:

    You see:
    # # # # # #
    # _ _ _ O #
    # _ X _ _ #
    # _ _ # _ #
    # P _ _ _ #
    # # # # # #
    Position: (4, 1) | Step: 0 | Boxes on target: 0/1
    You reply:
    <think>MAP:
    # # # # # #
    # _ _ _ O #
    # _ X _ _ #
    # _ _ # _ #
    # P _ _ _ #
    # # # # # #
    PLAN: Push the box up.</think><answer>Up || Right</answer>

    You see:
    # # # # # #
    # _ _ _ O #
    # _ X _ _ #
    # _ P # _ #
    # _ _ _ _ #
    # # # # # #
    Position: (3, 2) | Step: 2 | Boxes on target: 0/1
    You reply:
    <think>MAP:
    # # # # # #
    # _ _ _ O #
    # _ X _ _ #
    # _ P # _ #
    # _ _ _ _ #
    # # # # # #
    PLAN: Push the box up.</think><answer>Up || Left</answer>
frozen_lake:
  eval:
    observation: |-
      P _ _ _
      _ _ O _
      _ O _ O
      _ _ _ G
    problem_id: 8ea0454f
  train:
    observation: |-
      P _ _ _
      _ _ _ _
      _ _ _ _
      _ _ _ G
    problem_id: 4811e513
  system_prompt: |-
    You are on a frozen lake of 4 by 4 cells. Reach the goal without falling into a hole.
    P is you, _ is ice, O is a hole and G is the goal.
    Think inside <think> and </think>, then give one move (Up, Down, Left or Right), as in:
    <think>There is a hole below me, so I go around it.</think><answer>Right</answer>
bandit:
  eval:
    observation: 'Pull one arm: Phoenix or Dragon.'
    problem_id: null
  train:
    observation: 'Pull one arm: Dragon or Phoenix.'
    problem_id: null
  system_prompt: |-
    You play a slot machine with two arms. One of them pays more often than the other.
    Think inside <think> and </think>, then give the name of one arm inside <answer> and </answer>.
animals:
  eval:
    observation: 'Pull one arm: door or cow.'
    problem_id: door or cow
  train:
    observation: 'Pull one arm: shark or candle.'
    problem_id: shark or candle
  system_prompt: |-
    You play a slot machine with two arms. One of them pays more often than the other.
    Reply with the name of one arm in answer tags and nothing else, as in <answer>Name</answer>.
countdown:
  eval:
    observation: |-
      Numbers: 13, 16, 25
      Target: 183
    problem_id: 992d42b5
  train:
    observation: |-
      Numbers: 2, 3, 9
      Target: 12
    problem_id: 8dc13781
  system_prompt: |-
    Make the target from the numbers. Use each number exactly once, with +, -, *, / and brackets.
    Think inside <think> and </think>, then give the expression. For the numbers 2, 3, 4 and the target 14:
    <think>3 * 4 is 12, and 2 more is 14.</think><answer>3 * 4 + 2</answer>
