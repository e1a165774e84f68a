"""The first file of a Python that the worker starts: `python boot.py MODULE ARGUMENT...` calls that module's `main`."""

import os
import sys

if __name__ == "__main__":
    # Loaded under a private name, so that neither the service's libraries nor our module names are on an action's path.
    package = sys.modules["_attune_guest"] = type(sys)("_attune_guest")
    package.__path__ = [folder := os.path.dirname(__file__)]
    sys.path[:] = [each for each in sys.path if each != folder]
    __import__(f"_attune_guest.{sys.argv[1]}", fromlist=["main"]).main(*sys.argv[2:])
