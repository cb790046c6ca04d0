"""The `fpsolve` program."""
