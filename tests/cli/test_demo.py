import subprocess
import sys


def test_demo_shows_the_source_and_three_speeds(tmp_path):
    command = [sys.executable, "-m", "tirjit", "demo"]
    shown = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for expected in ("def kernel(", "naive loops", "scheduled", "NumPy", "answers match"):
        assert expected in shown
