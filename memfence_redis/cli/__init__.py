"""The `memfence` command."""


def main() -> None:
    from .main import run

    run()
