from tests.auditing.conftest import farm, model  # noqa: F401
