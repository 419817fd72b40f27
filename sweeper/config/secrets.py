"""Takes credentials out of the settings, and leaves `{secret:NAME}` in their place. Only trials get them back."""

import os
import re
from typing import Any

from sweeper import credentials
from sweeper.config.draft import Draft
from sweeper.errors import Refusal

_SETTINGS_THAT_REACH_TRIALS = ("command", "rows", "exclude", "baseline", "unset")


def withhold_secrets(draft: Draft) -> dict[str, str]:
    """Replace each credential in a draft by a placeholder, and return what all its placeholders stand for."""
    secrets: dict[str, str] = {}
    for key in _SETTINGS_THAT_REACH_TRIALS:
        if key in draft.settings:
            draft.settings[key] = _withheld(key, draft.settings[key], secrets)
    draft.params = _withheld("", draft.params, secrets)
    draft.grid = _withheld("", draft.grid, secrets)
    draft.space = _withheld("", draft.space, secrets)
    credentials.remember(secrets.values())
    return secrets


def _withheld(name: str, value: Any, secrets: dict[str, str]) -> Any:
    """Return the value of the setting `name` with placeholders for its credentials, which are added to `secrets`."""
    if isinstance(value, dict):
        return {key: _withheld(name if key == "choices" else str(key), part, secrets) for key, part in value.items()}
    if isinstance(value, list):
        return [_withheld(name, part, secrets) for part in value]
    if not isinstance(value, str):
        return value
    for variable in credentials.PLACEHOLDER.findall(value):
        secrets[variable] = secrets.get(variable) or _from_environment(variable)
    found = {value: name} if credentials.is_credential(name, value) else credentials.found_in(value)
    unnamed = [secret for secret in found if not found[secret]]  # such as the signatures of several URLs
    for position, secret in enumerate(unnamed, 1):
        found[secret] = f"{name}_secret" if position == 1 else f"{name}_secret_{position}"
    for secret in sorted(found, key=len, reverse=True):
        variable = _variable_for(found[secret], secret, secrets)
        secrets[variable] = secret
        value = credentials.concealed(value, {variable: secret})
    return value


def _from_environment(variable: str) -> str:
    """Return the credential in an environment variable."""
    if not os.environ.get(variable):
        raise Refusal(
            f"{{secret:{variable}}} stands for a credential, which sweeper never stores. Set the environment variable "
            f"{variable} to it; `sweeper submit` passes that on with --env {variable}."
        )
    return os.environ[variable]


def _variable_for(name: str, secret: str, secrets: dict[str, str]) -> str:
    """Return a variable's name for a credential, such as API_KEY for `--api-key`."""
    variable = re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")
    if secrets.get(variable, secret) != secret:
        raise Refusal(
            f"{name} looks like a credential, and is given several values. Those are never stored, so their results "
            "could not be told apart. Put each in an environment variable, and write {secret:NAME} in its place."
        )
    return variable
