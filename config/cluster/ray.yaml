# The model runs in Ray actors, one for each device.
backend: ray  # where the model runs: ray or inline; choose it through cluster=
learners: 1  # the number of devices that train; several shard the model with FSDP2
samplers: 0  # actors that only sample, on devices of their own; at 0 the learners' devices sample
threads: null  # torch's CPU threads in each actor; null shares out the cores
address: null  # the host:port of a Ray cluster to join; null starts a private Ray on this machine
interface: null  # the network interface that the learners use, such as ib0; null is loopback, or on a cluster torch's choice
rendezvous_port: null  # the port on the first learner's node at which the learners meet; null uses a file in the run folder
