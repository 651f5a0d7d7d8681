"""The sandbox "tooljail" of Inspect AI, which imports this module through an entry point.

    Task(dataset, solver, sandbox="tooljail")
"""
from .._adapter import importing

with importing("inspect-ai"):
    from ._config import SecretVariable, TooljailConfig
    from ._environment import TooljailSandboxEnvironment

__all__ = ["SecretVariable", "TooljailConfig", "TooljailSandboxEnvironment"]
