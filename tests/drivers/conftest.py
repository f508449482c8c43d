import pytest

from tests.drivers.data_folder import Folder
from tests.support.client import Session


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("files")
    with Session("--conn", path) as server:
        yield Folder(path, server)
