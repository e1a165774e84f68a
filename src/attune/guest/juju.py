"""Starts a Juju action: in the charm's folder, with the variables that Juju sets."""

import os

from .convention import Call, become, command_for


def run(call: Call) -> None:
    os.environ.update(
        CHARM_DIR=call.pack_dir,
        JUJU_CHARM_DIR=call.pack_dir,
        JUJU_ACTION_NAME=os.environ["ATTUNE_ACTION"].partition(".")[2],
        JUJU_ACTION_UUID=os.environ["ATTUNE_EXECUTION_ID"],
    )
    become(command_for(call.script))
