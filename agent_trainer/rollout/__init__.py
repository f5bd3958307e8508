"""One episode: the policy that replies, and the rollouts of environments and of datasets."""
