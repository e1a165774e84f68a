"""The launcher's first file: `python boot.py`, with its socket to the worker as stdin."""

import os
import sys

if __name__ == "__main__":
    # Loaded under a private name, so that neither the service's libraries nor our module names are on an action's path.
    package = sys.modules["_attune_guest"] = type(sys)("_attune_guest")
    package.__path__ = [os.path.dirname(__file__)]
    __import__("_attune_guest.launcher", fromlist=["main"]).main()
