"""Index advice: reads a workload, proposes indexes for it, and keeps those that are worth their price."""
