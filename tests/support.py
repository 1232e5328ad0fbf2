"""What tests of every area share."""

import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from burnin.cli.main import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
BURNIN = [sys.executable, "-m", "burnin"]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the field data in ../shared is absent")


def burnin(*arguments, stdin=None):
    """Run a command in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], input=stdin)


def burnin_json(*arguments, exit_code=0, stdin=None):
    result = burnin(*arguments, "--json", stdin=stdin)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)
