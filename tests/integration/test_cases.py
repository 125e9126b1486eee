"""The faults in ../shared/cases, each a script that exits 1 while its fault exists."""

import subprocess
import sys

import pytest

from tests.support.logs import SHARED
from tests.support.programs import environment

pytestmark = [pytest.mark.integration, pytest.mark.timeout(200)]

CASES = [path for path in sorted(SHARED.glob("cases/*.py")) if path.stem != "rig"]


@pytest.mark.parametrize("case", CASES or [SHARED / "cases/missing"], ids=lambda path: path.stem)
def test_the_fault_is_gone(case):
    done = subprocess.run([sys.executable, "-B", case], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
