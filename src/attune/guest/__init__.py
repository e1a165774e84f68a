"""Code that runs outside the service, in an action's interpreter.

It imports nothing of attune, and outside `stackstorm` only the standard library. Whatever it imports is inherited by
every forked action and makes each fork dearer, so it imports little.
"""
