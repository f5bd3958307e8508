"""The user's own code and data: finding it, telling when it has changed, and naming its faults."""
