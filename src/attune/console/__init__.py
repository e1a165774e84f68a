"""The web console: pages that the server renders, over the same verbs and rights as the API."""

from fastapi import APIRouter

from attune.console import actions, assets, executions, fleet, overview, settings, signing_in

PARTS = assets, signing_in, overview, executions, actions, fleet, settings
router = APIRouter(include_in_schema=False)
for _part in PARTS:
    router.include_router(_part.router)
