"""SSH tunnels and password commands. It is imported only for a source that has one."""
