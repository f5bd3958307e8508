"""A Ray cluster of two nodes on loopback, until standard input closes. Prints the head's address.

`ray start` refuses a second node in loopback mode, so this uses Ray's own test cluster.
"""

import os
import sys
from pathlib import Path

folder = Path(sys.argv[1])
# The guard of `cluster/ray_session.py`, without which Ray calls cloud metadata addresses.
(folder / "ray_bootstrap_config.yaml").write_text("{}\n")
os.environ.update(
    HOME=str(folder),
    RAY_TMPDIR=str(folder),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_AUTH_MODE="token",
)

from ray.cluster_utils import Cluster  # noqa: E402

node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 2**27}
cluster = Cluster(enable_token_auth=True)
try:
    cluster.add_node(include_dashboard=False, **node)
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
