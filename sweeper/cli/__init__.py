"""The command line: arguments in, text out.

`parser.py` declares every command's arguments. The command NAME is the function `NAME_command` in `NAME.py`, which
prints for people and returns its exit status and what `--json` prints.
"""
