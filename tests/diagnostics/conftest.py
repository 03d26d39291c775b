from tests.engines.conftest import gpu, toy

__all__ = ["gpu", "toy"]
