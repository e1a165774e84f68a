description: Report how full a file system is, and attach a table of what takes the space.
parameters:
  path: {type: string, default: /var/log, description: The folder to measure.}
  top: {type: integer, minimum: 1, default: 20, description: How many entries to list.}
  fail_above: {type: integer, minimum: 0, maximum: 100, default: 100, description: Fail when it is fuller than this percentage.}
timeout: 120
