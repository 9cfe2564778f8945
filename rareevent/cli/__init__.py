"""The ``rareevent`` command. It loads NumPy, SciPy and torch only once a command runs."""

import click

from rareevent.cli import chains, demo, language, problems, saved, simulation


@click.group(
    commands=[
        *problems.COMMANDS,
        *simulation.COMMANDS,
        *chains.COMMANDS,
        *language.COMMANDS,
        *saved.COMMANDS,
        demo.demo,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit code: 0 for a reliable result, 3 for an unreliable one, 1 for an error, "
    "2 for wrong usage, 130 if interrupted.",
)
@click.version_option(package_name="rareevent")
def main() -> None:
    """How likely is this? Rare-event probabilities with error bars that are right."""
