"""What a page costs Redis depends on what it shows. Costs are Redis's own counts, not times."""

from memfence_redis import App, MemFence, Worker, tool
from memfence_redis._embedded.server import Server
from memfence_redis.ui import _api

chat, look_up = App(), tool(lambda: 1, name="look_up")
chat.role("chat")(lambda step: step.effect(look_up))
chat.role("leaf")(lambda step: None)


@chat.role("long")
def long(step):
    for number in range(step.input):
        step.memo(f"note {number}", lambda: "noted")
        step.emit("token")
    step.fan_out("leaf", range(step.input))


def test_four_times_the_past_costs_a_page_little_more(any_binary):
    def cost(fence, endpoint, **fields):
        before = server.admin.info("stats")["total_net_output_bytes"]
        endpoint(fence, _api.Fields(fields, None))
        return server.admin.info("stats")["total_net_output_bytes"] - before

    def costs(size):
        with MemFence.from_url(server.url, prefix=f"p{size}") as own, Worker(chat, own):
            [own.submit("chat", task_id="chat") for _ in range(size)].pop().result(90)
            (run := own.submit("long", size, task_id="long")).result(90)
        with MemFence.from_url(server.url, prefix=f"p{size}") as fence:
            return [
                cost(fence, _api.task, task="chat"),
                cost(fence, _api.task, task="chat"),
                cost(fence, _api.run, task="long", run=run.run_id),
                [cost(fence, _api.task, task="long") for _ in range(2)][1],
            ]

    with Server(any_binary) as server:
        small, large = costs(70), costs(280)
    assert max(more / less for less, more in zip(small, large, strict=True)) < 1.5, (small, large)
