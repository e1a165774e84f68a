# A long command is not in the environment.
eval "${PARAM_CMD-$(action-get cmd)}"
