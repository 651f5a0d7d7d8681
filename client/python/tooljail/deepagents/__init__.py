"""A sandbox backend for deepagents.

    with TooljailSandbox.create(workspace=".") as sandbox:
        agent = create_deep_agent(model, backend=sandbox)
"""
from .._adapter import importing

with importing("deepagents"):
    from ._sandbox import TooljailSandbox

__all__ = ["TooljailSandbox"]
