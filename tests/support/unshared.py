"""dbmcp, going through a bastion as it does on Windows: without OpenSSH's control master."""

from dbmcp.cli.main import main
from dbmcp.sources.tunnels import tunnel
from dbmcp.sources.tunnels.login import Login

if __name__ == "__main__":
    tunnel._LOGIN = Login
    main()
