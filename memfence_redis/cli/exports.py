"""`memfence export` and `memfence restore`."""

from typing import Annotated

import typer

from .._operator import search
from .._operator.lookups import require_task
from . import common, output
from .common import DEFAULT_PREFIX, AsJson, Prefix, TaskId, Url

Location = Annotated[str, typer.Argument(metavar="FILE", help="A path, or a URL such as s3://bucket/task.jsonl.")]


def register(app: typer.Typer) -> None:
    common.add(app, "Maintain", export, "export user:42 user-42.jsonl")
    common.add(app, "Maintain", restore, "restore user-42.jsonl", "restore s3://bucket/user-42.jsonl --prefix replay")


def export(
    task_id: TaskId, file: Location, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False
) -> None:
    """Write all of a task that has no unfinished run to a file, as JSON Lines."""
    with common.connect(url, prefix) as fence:
        require_task(fence, task_id := search.task_meant(fence, task_id))
        fence.export(task_id, file)
    output.outcome(as_json, {"task_id": task_id, "exported": True}, f"Exported task {task_id}.")


def restore(file: Location, url: Url = None, prefix: Prefix = DEFAULT_PREFIX, as_json: AsJson = False) -> None:
    """Check an export, and put its task into this store. It overwrites nothing."""
    with common.connect(url, prefix) as fence:
        task_id = fence.restore(file)
    output.outcome(as_json, {"task_id": task_id, "restored": True}, f"Restored task {task_id}.")
