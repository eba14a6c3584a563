"""The operating system: folders, locks and processes. Linux and Windows differ only here."""
