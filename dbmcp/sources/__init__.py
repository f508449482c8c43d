"""A server's databases, each with its connections, deadlines and cached catalog."""
