backend: ray
learners: 1
samplers: 0
threads: null
address: null
interface: null
rendezvous_port: null
