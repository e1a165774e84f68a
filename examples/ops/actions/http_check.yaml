description: Check that a URL answers with the expected status, and in time.
parameters:
  url: {type: string, required: true}
  expect_status: {type: integer, default: 200}
  contains: {type: string, description: Text that the reply must hold.}
  within_ms: {type: integer, minimum: 1, default: 5000}
timeout: 60
