"""The Library page: every export, and drawing with one."""
