import pytest

from tests.builders import mixed_table


@pytest.fixture
def mixed():
    return mixed_table()


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write
