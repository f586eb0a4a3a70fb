import subprocess
import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the script forks")
def test_kills_a_full_disk_and_collisions_lose_nothing():
    """The script holds the assertions."""
    command = [sys.executable, ROOT / "scripts" / "faults.py", "--times", "1"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("1 kills") == 4
