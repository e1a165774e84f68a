description: Run a command line under `bash -e`.
parameters:
  cmd: {type: string, required: true, description: The commands to run.}
code_parameters: [cmd]
