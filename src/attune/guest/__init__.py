"""Code that runs outside the service, in an action's interpreter.

It uses the standard library only and imports nothing of attune. Whatever it imports is inherited by
every forked action and makes each fork dearer, so it imports little.
"""
