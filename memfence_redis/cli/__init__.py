"""The `memfence` command."""


def main() -> None:
    from .entry import run

    run()
