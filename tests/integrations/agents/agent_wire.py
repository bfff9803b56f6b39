"""A model's endpoint on loopback. It speaks Chat Completions and Responses, plain and streamed."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUT = object()  # in a reply: the connection is closed here


class Endpoint(ThreadingHTTPServer):
    """A reply is a list of texts, calls and items of Responses, or else an HTTP status."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.load({})

    def load(self, replies):
        """Takes each model's replies. After its last, a model says "Done."."""
        self.replies, self.requests = replies, defaultdict(list)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, streams = request["model"], request.pop("stream", False)
        request.pop("stream_options", None)
        earlier, replies = self.server.requests[model], self.server.replies.get(model, ())
        reply, name = replies[len(earlier)] if len(earlier) < len(replies) else ["Done."], f"{model}{len(earlier)}"
        earlier.append(request)
        if isinstance(reply, int):
            return self.answer(reply, json.dumps({"error": {"message": "Not now."}}))
        make, events_of = (_response, _response_events) if self.path.endswith("responses") else (_chat, _chat_events)
        body = make([piece for piece in reply if piece is not CUT], name, model)
        text = "".join(
            f"data: {json.dumps(event)}\n\n" for event in list(events_of(body))[: -2 if CUT in reply else None]
        )
        if CUT in reply and not streams:
            return self.answer(500, json.dumps({"error": {"message": "Cut."}}))
        return self.answer(200, text, "text/event-stream") if streams else self.answer(200, json.dumps(body))

    def answer(self, status, text, kind="application/json"):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(text), "x-request-id": "req_1"}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def _chat(reply, name, model):
    calls = [
        {"id": f"call_{name}_{at}", "type": "function", "function": {"name": each[0], "arguments": json.dumps(each[1])}}
        for at, each in enumerate(reply)
        if isinstance(each, tuple)
    ]
    text = "".join(piece for piece in reply if isinstance(piece, str))
    message = {"role": "assistant", "content": text or None, **({"tool_calls": calls} if calls else {})}
    return {
        "id": f"chat_{name}",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "finish_reason": "tool_calls" if calls else "stop", "message": message}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
    }


def _chat_events(body):
    head, (choice,) = {**body, "object": "chat.completion.chunk", "usage": None}, body["choices"]
    for piece in _halves(choice["message"]["content"] or ""):
        yield head | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": piece}}]}
    for at, call in enumerate(choice["message"].get("tool_calls", ())):
        yield head | {"choices": [{"index": 0, "delta": {"role": "assistant", "tool_calls": [{"index": at, **call}]}}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield head | {"choices": [], "usage": body["usage"]}


def _response(reply, name, model):
    def item(piece, id):
        if isinstance(piece, dict):
            return {"id": f"item_{id}", **piece}
        if isinstance(piece, str):
            content = [{"type": "output_text", "text": piece, "annotations": []}]
            return {
                "type": "message",
                "id": f"msg_{id}",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
        namespace, _, tool = piece[0].rpartition(".")
        call = {"type": "function_call", "id": f"fc_{id}", "call_id": f"call_{id}", "status": "completed"}
        return (
            call | {"name": tool, "arguments": json.dumps(piece[1])} | ({"namespace": namespace} if namespace else {})
        )

    details = {"input_tokens_details": {"cached_tokens": 1}, "output_tokens_details": {"reasoning_tokens": 2}}
    return {
        "id": f"resp_{name}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [item(piece, f"{name}_{at}") for at, piece in enumerate(reply)],
        "usage": {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10, **details},
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }


def _response_events(body):
    events = [("created", {"response": body | {"status": "in_progress", "output": [], "usage": None}})]
    for at, item in enumerate(body["output"]):
        place = {"output_index": at, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append(("output_item.added", {"output_index": at, "item": item | empty}))
        if item["type"] == "function_call":
            events.append(("function_call_arguments.delta", {**place, "delta": item["arguments"]}))
        for part in item["content"] if item["type"] == "message" else ():
            place |= {"content_index": 0, "logprobs": []}
            events += [("output_text.delta", {**place, "delta": piece}) for piece in _halves(part["text"])]
            events.append(("output_text.done", {**place, "text": part["text"]}))
        events.append(("output_item.done", {"output_index": at, "item": item}))
    for at, (kind, event) in enumerate([*events, ("completed", {"response": body})]):
        yield {"type": f"response.{kind}", "sequence_number": at, **event}


def _halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))
