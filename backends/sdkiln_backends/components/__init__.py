"""One file for each kind of network. `protocol.spec` finds them here."""
