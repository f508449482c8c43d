"""What drivers share to say where an SSH tunnel must lead."""

from dbmcp.plugin import InvalidArgument, Unavailable

THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


def no_single_address(cause: str, hint: str = "") -> InvalidArgument:
    """The refusal of a connection string that a tunnel cannot serve. `cause` says what it names instead."""
    return InvalidArgument(
        f"--ssh leads to one host and port, and the connection string {cause}.",
        hint or "Name one host and its port, as the bastion sees them.",
    )


def password_not_sent(with_tls: str, without_tls: str = "") -> Unavailable:
    """The arguments are the engine's options that demand TLS, and that do without it on purpose."""
    hint = f"Turn TLS on in the server and add {with_tls} to the connection string, or reach the server with --ssh."
    return Unavailable(
        "The server asks for the password in clear text, and the connection has no TLS, so it was not sent.",
        f"{hint} On a network that you trust, {without_tls} sends it." if without_tls else hint,
    )
