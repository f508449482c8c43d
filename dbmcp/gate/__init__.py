"""What every tool works with: the request, the gate that all SQL passes, and the audit log."""
