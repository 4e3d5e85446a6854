"""A reader of the manual, who types a page's commands as they stand there."""

import contextlib
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

from tests.support.consortium import fedtally

# Added to each `init`. A page's own value of a setting comes later, and so wins.
SMALL = ("training.rounds=6", "amalgamation.epochs=2", "amalgamation.min-steps=20")


def blocks_of(text):
    """Return the language and the code of each block of shell or Python in a page's Markdown."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands_in(code):
    """Return the words of each command in a block of shell."""
    lines = code.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def follow(blocks, root):
    """Run the blocks from the folder `root`, and return all that they print.

    Python whose first line is a comment with a path is saved there, and not run. Python and
    `fedtally` run in this process, which spares each command the imports.
    """
    said = io.StringIO()
    with contextlib.chdir(root), contextlib.redirect_stdout(said):
        for language, code in blocks:
            if language == "sh":
                for words in commands_in(code):
                    _run(*words)
            elif named := re.match(r"# (\S+\.py)\n", code):
                Path(named[1]).write_text(code)
            else:
                exec(code, {})
    return said.getvalue()


def _run(program, *arguments):
    if program == "cd":
        os.chdir(*arguments)
    elif program == "python":
        script = str(Path(arguments[0]).resolve())
        with mock.patch.object(sys, "argv", [script, *arguments[1:]]):
            runpy.run_path(script, run_name="__main__")
    elif program == "fedtally":
        command, *options = arguments
        if command == "init":
            options = [*(f"--set={setting}" for setting in SMALL), *options]
        result = fedtally(command, *options)
        assert result.exit_code == 0, f"fedtally {shlex.join(arguments)}\n{result.output}"
        print(result.output)
    else:
        subprocess.run([program, *arguments], check=True)
