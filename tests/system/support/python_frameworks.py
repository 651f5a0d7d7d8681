"""Stand-ins for what the Python adapters import from deepagents, Inspect AI and pydantic.

Importing this module installs them. They have the real names and shapes, and little behaviour.
"""

import dataclasses
import json
import shlex
import sys
import types

import clients_support  # noqa: F401 (it puts the client on the path)


def install(name, *members, **named):
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({member.__name__: member for member in members}, **named)


def record(name, **defaults):
    return dataclasses.make_dataclass(name, [(key, object, value)
                                             for key, value in defaults.items()])


Result = record("Result", error=None, output=None, truncated=False)


class BaseSandbox:
    """Like the real one, it builds its file tools on `execute`. Each gives the bare output."""

    def _tool(self, script, *words):
        response = self.execute(script.format(*map(shlex.quote, words)))
        return Result(error=response.output) if response.exit_code else Result(
            output=response.output)

    def ls(self, path):
        return self._tool("ls {}", path)

    def read(self, file_path, offset, limit):
        return self._tool("cat {}", file_path)

    def write(self, file_path, content):
        return Result(error=self.upload_files([(file_path, content.encode())])[0].error)

    def edit(self, file_path, old_string, new_string, replace_all):
        return self._tool("printf %s {} > {}", new_string, file_path)

    def delete(self, file_path):
        return self._tool("rm {}", file_path)

    def grep(self, pattern, path, glob, *, max_count):
        return self._tool("grep -rh {} {} || true", pattern, path)

    def glob(self, pattern, path):
        return self._tool("find {} -name {}", path, pattern)


def create_deep_agent(model, *, backend, system_prompt):
    """`model` is a command. The agent runs it, and answers with its output."""
    return types.SimpleNamespace(invoke=lambda _: {
        "messages": [types.SimpleNamespace(text=backend.execute(model).output)]})


install("deepagents", create_deep_agent)
install("deepagents.backends")
install("deepagents.backends.sandbox", BaseSandbox)
install("deepagents.backends.protocol",
        record("ExecuteResponse", output="", exit_code=None, truncated=False),
        record("FileUploadResponse", path=None, error=None),
        record("FileDownloadResponse", path=None, content=None, error=None),
        **{f"{name}Result": Result for name in "Delete Edit Glob Grep Ls Read Write".split()})


class BaseModel:
    """It checks only the names of fields, and knows one nested model."""

    def __init__(self, **fields):
        if self.model_config["extra"] == "forbid" and (
                unknown := fields.keys() - type(self).__annotations__):
            raise ValueError(f"unknown fields {unknown}")
        if fields.get("secrets"):
            kind = sys.modules[type(self).__module__].SecretVariable
            fields["secrets"] = [kind(**secret) for secret in fields["secrets"]]
        vars(self).update(fields)

    @classmethod
    def model_validate_json(cls, text):
        return cls(**json.loads(text))

    def model_dump(self):
        fields = {name: getattr(self, name) for name in type(self).__annotations__}
        return json.loads(json.dumps(fields, default=BaseModel.model_dump))

    def model_copy(self, update):
        return type(self)(**self.model_dump() | update)


class SandboxEnvironment:
    def as_type(self, kind):
        assert isinstance(self, kind)
        return self


class SandboxEnvironmentLimits:
    MAX_EXEC_OUTPUT_SIZE = MAX_READ_FILE_SIZE = 20 << 20
    MAX_EXEC_OUTPUT_SIZE_STR = MAX_READ_FILE_SIZE_STR = "20 MiB"


class OutputLimitExceededError(Exception):
    def __init__(self, limit_str, truncated_output):
        self.limit_str, self.truncated_output = limit_str, truncated_output


class SandboxUnavailableError(RuntimeError):
    pass


SANDBOXES = {}


def sandboxenv(name):
    return lambda kind: SANDBOXES.setdefault(name, kind)


install("pydantic", BaseModel)
install("inspect_ai")
install("inspect_ai.util", SandboxEnvironment, SandboxEnvironmentLimits, OutputLimitExceededError,
        SandboxUnavailableError, sandboxenv,
        record("ExecResult", success=None, returncode=None, stdout=None, stderr=None),
        record("SandboxConnection", type=None, command=None),
        record("SandboxEnvironmentSpec", type=None, config=None))
