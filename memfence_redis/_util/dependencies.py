"""The refusal for when a dependency has changed a part that it never promised to keep."""

from typing import Any

from ..errors import ConfigError


def unsupported(package: str, needed: str) -> ConfigError:
    from importlib import metadata  # slow to import

    try:
        installed = f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:  # as in a frozen app
        installed = f"this {package}"
    return ConfigError(
        f"memfence relies on {needed}, which has changed in {installed}.",
        f"Upgrade memfence, or go back to the version of {package} that last worked.",
    )


def private(owner: object, name: str, package: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        raise unsupported(package, f"the attribute {name}") from None
