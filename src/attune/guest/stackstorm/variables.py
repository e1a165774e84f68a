"""The environment that StackStorm gives an action."""

import os

from ..convention import Call

VISIBLE = os.path.join(os.path.dirname(__file__), "visible")
"""The folder that holds our `st2common`."""


def added_variables(call: Call) -> dict[str, str]:
    given = {name: "" if value is None else str(value) for name, value in (call.parameters.get("env") or {}).items()}
    return given | {
        "ST2_ACTION_PACK_NAME": os.environ["ATTUNE_ACTION"].partition(".")[0],
        "ST2_ACTION_EXECUTION_ID": os.environ["ATTUNE_EXECUTION_ID"],
        "ST2_ACTION_DEBUG": str(bool(call.parameters.get("debug"))),
        # There is no StackStorm API to call.
        "ST2_ACTION_API_URL": given.get("ST2_ACTION_API_URL", ""),
        "ST2_ACTION_AUTH_TOKEN": given.get("ST2_ACTION_AUTH_TOKEN", ""),
    }
