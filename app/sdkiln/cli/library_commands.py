"""The commands about the library of exports and the models on this machine."""

from sdkiln.cli.grammar import Commands


def add_commands(commands: Commands) -> None:
    pass
