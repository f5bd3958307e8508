# The model runs in an actor of a private Ray instance on this machine.
backend: ray  # ray or inline; choose it through cluster=
threads: null  # torch's CPU threads; null is one for each core
