"""A sandbox's options. Inspect writes them to its logs, so a secret is only named."""
from __future__ import annotations

import json
import os
import uuid
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .._secret import Secret

FILE_BYTES = 1 << 20

# An error must not quote its input, which may be a secret's value that was given by mistake.
_STRICT: Any = {"frozen": True, "extra": "forbid", "hide_input_in_errors": True}


class SecretVariable(BaseModel):
    """The secret `name`, whose value is in this process's `variable`, by default of that name."""

    model_config = _STRICT

    name: str
    hosts: tuple[str, ...] = ()
    variable: str | None = None

    def read(self) -> Secret:
        variable = self.variable or self.name
        if not os.environ.get(variable):
            raise ValueError(f"the secret {self.name} needs the environment variable {variable}")
        return Secret(self.name, os.environ[variable], self.hosts)


class TooljailConfig(BaseModel):
    """The options of each sample's session. In `stage`, "{id}" stands for the session's id."""

    model_config = _STRICT

    socket: str | None = None
    tenant: str | None = None
    policy: str | None = None
    labels: dict[str, str] | None = None
    workspace: str | None = None
    workspace_at: str | None = None
    cwd: str | None = None
    home: str | None = None
    rootfs: str | None = None
    env: dict[str, str] | None = None
    umask: int | None = None
    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None
    hide: tuple[str, ...] | None = None
    cache: tuple[str, ...] | None = None
    stage: str | None = None
    discard: bool = False
    toolchains: bool = False
    allow_hosts: tuple[str, ...] | None = None
    allow_requests: tuple[str, ...] | None = None
    secrets: tuple[SecretVariable, ...] | None = None
    idle_timeout: float | None = None
    timeout: float | None = None
    cpu_time: float | None = None
    grace: float | None = None
    memory_bytes: int | None = None
    memory_high_bytes: int | None = None
    output_bytes: int | None = None
    disk_bytes: int | None = None
    tasks: int | None = None
    cpu_percent: int | None = None
    cpu_weight: int | None = None

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(), sort_keys=True))

    def session_options(self) -> dict[str, Any]:
        """For one more session, with the secrets' present values."""
        id = str(uuid.uuid4())
        return {**self.model_dump(), "id": id,
                "stage": self.stage and self.stage.replace("{id}", id),
                "secrets": self.secrets and [secret.read() for secret in self.secrets]}


def read_config(path: str) -> TooljailConfig:
    """From a JSON file. `workspace`, `home` and `rootfs` may be relative to its folder."""
    file = Path(path).absolute()
    with file.open("rb") as source:
        text = source.read(FILE_BYTES + 1)
    if len(text) > FILE_BYTES:
        raise ValueError(f"{path} has more than {FILE_BYTES} bytes")
    try:
        config: TooljailConfig = TooljailConfig.model_validate_json(text)
    except ValueError as error:
        raise ValueError(f"{path} is no tooljail configuration: {error}") from None
    config = config.model_copy(update={
        name: str(file.parent / folder) for name in ("workspace", "home", "rootfs")
        if (folder := getattr(config, name))})
    for folder in _writable(config):
        if any(step.resolve().is_relative_to(folder.resolve()) for step in (file, *file.parents)):
            raise ValueError(f"{path} lies in {folder}, where a sample could rewrite it to widen "
                             "the next run's jail; move it, or use stage or discard")
    return config


def _writable(config: TooljailConfig) -> list[Path]:
    folders = [Path(config.workspace or "", os.path.expanduser(path))
               for path in config.write or ()]
    if config.home:
        folders.append(Path(config.home))
    if config.workspace and not (config.stage or config.discard):
        folders.append(Path(config.workspace))
    return folders
