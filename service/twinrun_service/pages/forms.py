"""What a form has posted. Its routes are all under `guard.FORMS`, where only our own pages may post."""

from typing import Annotated

from fastapi import Depends, Request

from twinrun_service.api.guard import MAX_BODY_BYTES

_MOST_FIELDS = 50


async def _fields(request: Request) -> dict[str, str]:
    """Less those that were left empty. A browser sends every line end as CR LF."""
    async with request.form(max_files=0, max_fields=_MOST_FIELDS, max_part_size=MAX_BODY_BYTES) as form:
        return {name: str(value).replace("\r\n", "\n") for name, value in form.items() if str(value).strip()}


Fields = Annotated[dict[str, str], Depends(_fields)]
