description: Wait, and succeed.
runner_type: python
parameters:
  seconds: {type: number, minimum: 0, default: 1, description: How long to wait.}
code: |
  import time

  def run(seconds):
      time.sleep(seconds)
