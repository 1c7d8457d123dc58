"""Runs this folder's tests in a network namespace of their own."""

import sys
from pathlib import Path

import pytest

from .driver import isolate

isolate()
options = ["--quiet", "--tb=short", "--numprocesses=3", "-p", "no:cacheprovider"]
sys.exit(pytest.main([*options, *sys.argv[1:], str(Path(__file__).parent)]))
