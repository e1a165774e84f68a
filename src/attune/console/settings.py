"""What is installed and stored, and who changed it."""

from fastapi import Response

from attune.api.plumbing import Access, Cursor
from attune.console.pages import ROWS, go_to, page, page_router
from attune.console.visits import Admin, Viewer, posted
from attune.model.errors import RefusedError
from attune.model.secret import Scope

router = page_router()


@router.get("/packs")
async def list_packs(access: Viewer) -> Response:
    return await page(access, "packs", packs=await access.service.catalog.packs(access.caller))


@router.get("/secrets")
async def list_secrets(access: Admin) -> Response:
    return await _secrets(access)


@router.post("/secrets")
async def set_secret(access: Admin) -> Response:
    form = posted(access)
    name, owner = form.get("name", "").strip(), form.get("owner", "").strip()
    try:
        # As `attune secret set` has it.
        stored = await access.service.secrets.set(
            access.caller, _scope(owner), name, form.get("value", "").removesuffix("\n")
        )
    except RefusedError as refusal:
        # A name with a `=` may be the value too.
        return await _secrets(access, error=str(refusal), name=name.partition("=")[0], owner=owner)
    return await _secrets(
        access, notes=[f"Stored {name}. Actions get it as {stored['variable']}.", *stored["warnings"]]
    )


@router.post("/secrets/delete")
async def delete_secret(access: Admin) -> Response:
    form = posted(access)
    await access.service.secrets.delete(access.caller, _scope(form.get("owner", "")), form.get("name", ""))
    return go_to("/secrets")


@router.get("/audit")
async def audit_trail(access: Admin, user: str = "", cursor: Cursor = None) -> Response:
    found = await access.service.audit_trail(access.caller, user.strip(), cursor, ROWS + 1)
    following = found[ROWS - 1]["id"] if found[ROWS:] else None
    return await page(access, "audit", changes=found[:ROWS], user=user, cursor=cursor, following=following)


def _scope(owner: str) -> Scope:
    return Scope.named(None, owner) if "." in owner else Scope.named(owner or None, None)


async def _secrets(
    access: Access, error: str = "", notes: list[str] | None = None, name: str = "", owner: str = ""
) -> Response:
    secrets = await access.service.secrets.listed(access.caller, None)
    values = {"secrets": secrets, "error": error, "notes": notes or [], "name": name, "owner": owner}
    return await page(access, "secrets", 422 if error else 200, **values)
