# The model runs in Ray actors, one for each device.
backend: ray  # ray or inline; choose it through cluster=
learners: 1  # devices; more than one shard the model by FSDP2, and each of them also samples
samplers: 0  # further actors that sample in their place, while they update; 0 is colocated
threads: null  # torch's CPU threads in each actor; null shares out the cores
address: null  # host:port of a Ray cluster to join; null starts a private Ray on this machine
interface: null  # that the learners talk over, such as ib0; null is loopback, or on a cluster torch's choice
rendezvous_port: null  # where the learners meet, on the first one's node; null is a file in the run folder
