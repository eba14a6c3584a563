"""The commands about failures: their causes, and bundles for support."""

from sdkiln.cli.grammar import Commands


def add_commands(commands: Commands) -> None:
    pass
