"""The load: each worker uses one feature through one node, and records what it is told."""
