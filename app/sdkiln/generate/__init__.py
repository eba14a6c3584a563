"""Draws pictures with an export, and times it against PyTorch."""
