"""Running a script in a new interpreter, which can import `support`."""

import os
import subprocess
import sys
from pathlib import Path

__all__ = ["TESTS", "output_of", "run_script"]

TESTS = Path(__file__).parents[1]


def run_script(text, folder, *arguments, **variables):
    """Run it from a file in `folder`, as `spawn` needs. `variables` join the environment."""
    (script := folder / "script.py").write_text(text)
    paths = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return subprocess.run(
        [sys.executable, script, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths} | {k: str(v) for k, v in variables.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )


def output_of(text, folder, *arguments, **variables):
    done = run_script(text, folder, *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
