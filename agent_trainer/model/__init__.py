"""What the learner and the sampler share: loading, prefix trees and attention over them."""
