# The folder under runs/ that each command had in 0.2.0.
experiment=base: base-a70e852e
experiment=base env=dataset env.data=rows.jsonl env.rewards=[mine.py:even]: base-de0d7a0c
experiment=base algo=forked: base-fc104365
experiment=base algo=distill algo.teacher.path=some/teacher: base-3ac16bdd
experiment=base algo.advantage=mine.py:plus_one algo.surrogate=mine.py:reinforce rollout.source=mine.py:Counting: base-60e473a9
