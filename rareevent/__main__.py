"""``python -m rareevent`` is the ``rareevent`` command."""

from rareevent.cli import main

main(prog_name="rareevent")
