from tests.io.conftest import mixed, write

__all__ = ["mixed", "write"]
