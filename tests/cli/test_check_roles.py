import pytest

from tests.support.client import run
from tests.support.company import Company, write_config


@pytest.mark.engines("postgresql", "mariadb")
def test_check_takes_each_role_also_where_the_login_has_no_grants(engine, tmp_path):
    company = Company(engine)
    tokens = {"red": company.token("red"), "blue": company.token("blue")}
    done = run("check", "--config", write_config(tmp_path, company.conn, tokens))
    assert done.returncode == 0, done.stdout
    assert f"red, as the role {company.roles['red']}: 4 tables to show" in done.stdout
    assert "Access denied" not in done.stdout
    done = run("check", "--config", write_config(tmp_path, company.conn, tokens | {"lost": {"role": "no_such_role"}}))
    assert done.returncode == 1
    assert "The caller lost cannot run as the role" in done.stdout
