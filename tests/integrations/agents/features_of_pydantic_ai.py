"""An agent for each feature in Pydantic AI's documentation."""

import dataclasses

import pydantic_ai as ai
from agent_kits import call
from agent_wire import CUT
from features_of_both import Customer, Features, Receipt, Score
from pydantic_ai import Agent, ModelRetry, RunContext, capabilities, exceptions
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.output import Choice, Choices

feature = FEATURES = Features()
REFUND, AGAIN = [call("refund", cents=5)], [call("refund", cents=7)]


def refunding(shop, *added, **options):
    return Agent(shop.model(), tools=[shop.refund], capabilities=added, **options)


@feature(["One moment.", *REFUND, call("receipt", order="A7")], AGAIN, quick="crashes", text="One moment.Done.")
def tools(shop):
    return Agent(shop.model(), tools=[shop.refund, shop.receipt], system_prompt="Be brief.", instructions="Be kind.")


@feature(REFUND)
def dynamic_prompts_and_settings(shop):
    agent = refunding(shop, model_settings={"temperature": 0.5}, metadata={"team": "a"})
    agent.system_prompt(dynamic=True)(lambda ctx: f"There are {len(ctx.messages)} messages.")
    agent.instructions(lambda ctx: f"This is request {ctx.usage.requests}.")
    return agent, {"instructions": "Be quick.", "usage_limits": ai.UsageLimits(request_limit=2)}


@feature([call("coupon", cents=400)], [call("checkout")], quick="crashes")
def deps(shop):
    def coupon(ctx: RunContext[Customer], cents: int) -> None:
        ctx.deps.basket.take_off(cents)
        ctx.deps.notes.append("coupon")

    def checkout(ctx: RunContext[Customer]) -> None:
        shop.did("charged", ctx.deps.basket.total)

    return Agent(shop.model(), deps_type=Customer, tools=[coupon, checkout]), {"deps": Customer()}


@feature(
    [call("refund", cents="many")], [call("refund", cents=9)], [call("refund", cents=8)], [call("nothing")], REFUND
)
def retries_of_tools(shop):
    def refund(cents: int) -> str:
        shop.did("tried", cents)
        if cents > 5:
            raise ModelRetry("Too much.") if cents == 9 else exceptions.ToolFailed("No funds.")
        return "refunded"

    return Agent(shop.model(), tools=[ai.Tool(refund, args_validator=lambda ctx, cents: shop.did("judged"))], retries=4)


@feature([call("photo")], REFUND)
def rich_results_and_enqueued_messages(shop):
    def photo(ctx: RunContext) -> ai.ToolReturn:
        ctx.enqueue("Mind the date.")
        return ai.ToolReturn("taken", content=[ai.BinaryContent(b"\x89PNG\xff", media_type="image/png")], metadata=[1])

    return Agent(shop.model(), tools=[photo, shop.refund])


@feature([call("shop_refund", cents=5)], [call("proof", order="A7")])
def toolsets(shop):
    later = ai.FunctionToolset([shop.receipt]).renamed({"proof": "receipt"}).filtered(lambda ctx, _: ctx.run_step > 1)
    return Agent(shop.model(), toolsets=[ai.FunctionToolset([shop.refund]).prefixed("shop"), lambda ctx: later])


@feature(REFUND, AGAIN, tool_options={"refund": {"untrusted": "allow"}})
def mcp(shop):
    return Agent(shop.model(), toolsets=[MCPToolset(shop.mcp_server())])


@feature([call("search_tools", queries=["refund"])], REFUND, wires=["chat"], tool_options={"tool_search": {}})
def tool_search(shop):
    return Agent(shop.model(), tools=[ai.Tool(shop.refund, defer_loading=True)])


@feature([call("load_capability", id="billing")], REFUND, wires=["chat"])
def a_capability_on_demand(shop):
    hooks = capabilities.Hooks(after_tool_execute=lambda ctx, result, **_: shop.did("after") or result)
    inner = [capabilities.Toolset(ai.FunctionToolset([shop.refund])), hooks]
    billing = capabilities.CombinedCapability(inner, id="billing", description="Money.", defer_loading=True)
    return Agent(shop.model(), capabilities=[billing])


@feature([*REFUND, *AGAIN], [call("receipt", order="A7")])
def approvals_by_a_handler(shop):
    def decide(ctx, requests):
        shop.did("asked")
        verdicts = {each.tool_call_id: each.args_as_dict()["cents"] == 5 for each in requests.approvals}
        return ai.DeferredToolResults(approvals=verdicts)

    tools = [ai.Tool(shop.refund, requires_approval=True), shop.receipt]
    return Agent(shop.model(), tools=tools, capabilities=[capabilities.HandleDeferredToolCalls(decide)])


@feature(REFUND, [call("final_result", points="many")], *[[call("final_result", points=7)]] * 2)
def tool_output(shop):
    return refunding(shop, output_type=Score)


RECEIPT = '{"orderId": "A7", "day": "2030-01-02"}'


@feature(["{}"], REFUND, [RECEIPT], [RECEIPT], text=RECEIPT)
def native_output(shop):
    return refunding(shop, output_type=ai.NativeOutput(Receipt))


@feature(['{"points": 1}'], REFUND, *[['{"points": 7}']] * 2, text='{"points": 7}')
def prompted_output_and_a_validator(shop):
    agent = refunding(shop, output_type=ai.PromptedOutput(Score))

    @agent.output_validator
    def is_enough(score: Score) -> Score:
        shop.did("validated", score.points)
        if score.points < 5:
            raise ModelRetry("Too few.")
        score.points += 1
        return score

    return agent


@feature(
    [call("final_result", order="?")],
    [call("final_result", order="A7"), *REFUND],
    [call("final_result", order="B")],
    quick="crashes",
)
def an_output_function(shop):
    async def file(ctx: RunContext[Customer], order: str) -> list[Receipt]:
        ctx.deps.notes.append(order)
        if order == "?":
            raise ModelRetry("Which?")
        await Agent(shop.model("inner")).run(order, usage=ctx.usage)
        return [shop.receipt(order)]

    return refunding(shop, output_type=file, deps_type=Customer, end_strategy="exhaustive"), {"deps": Customer()}


@feature(["No."], REFUND, text="Done.")
def a_text_output_function(shop):
    def words(text: str) -> tuple[str, ...]:
        shop.did("split", text)
        if text == "No.":
            raise ModelRetry("Try.")
        return tuple(text.split())

    return refunding(shop, output_type=ai.TextOutput(words))


@feature(*[[call("final_result", response="close")]] * 2)
def choices_with_actions(shop):
    choices = {"close": Choice("Close it.", value=lambda: shop.did("closed") or 1), "keep": Choice("Keep it.", value=2)}
    return Agent(shop.model(), output_type=Choices(choices))


@feature([call("consult")], REFUND, inner=[[call("receipt", order="A7")]])
def delegation(shop):
    async def consult(ctx: RunContext) -> str:
        return (await Agent(shop.model("inner"), tools=[shop.receipt]).run("Well?", usage=ctx.usage)).output

    return Agent(shop.model(), tools=[consult, shop.refund])


@feature([*REFUND, *AGAIN], REFUND, quick="approvals")
def hooks_that_look(shop):
    def looking(name, subject):
        async def hook(ctx, *args, **named):
            shop.did(name)
            return named.get(subject, args[0] if args else None)

        return hook

    def around(name, subject):
        async def hook(ctx, *, handler, **named):
            result = await handler(named[subject])
            shop.did(name)
            return result

        return hook

    plain = {"before_run": "", "after_run": "result", "before_model_request": "", "after_model_request": "response"}
    plain |= {"before_tool_validate": "args", "before_tool_execute": "args", "after_tool_execute": "result"}
    plain |= {"before_node_run": "node", "after_node_run": "result", "after_output_process": "output"}
    wraps = {"model_request": "request_context", "tool_execute": "args"}
    hooks = {name: looking(name, subject) for name, subject in plain.items()}
    return refunding(shop, capabilities.Hooks(**hooks, **{name: around(name, each) for name, each in wraps.items()}))


@feature(["Go away."], [*REFUND, *AGAIN], REFUND, quick="approvals", text="Done.")
def hooks_that_steer(shop):
    customer = Customer()

    class Editor(capabilities.AbstractCapability):
        replies = 0

        async def before_model_request(self, ctx, request_context):
            shop.did("shaped")
            request_context.model_settings = {"temperature": self.replies / 10}
            reminder = ai.ModelRequest([ai.UserPromptPart("Be brief.")])
            return dataclasses.replace(request_context, messages=[*request_context.messages, reminder])

        async def after_model_request(self, ctx, *, request_context, response):
            shop.did("edited")
            self.replies += 1
            if response.text == "Go away.":
                raise ModelRetry("Be polite.")
            for part in response.parts if response.text else ():
                part.content += f" ({self.replies})"
            return response

        async def before_tool_execute(self, ctx, *, call, tool_def, args):
            shop.did("checked")
            if args["cents"] == 7:
                raise exceptions.SkipToolExecution("cached")
            ctx.enqueue("It is being paid.")
            return {"cents": args["cents"] * 2}

        async def after_tool_execute(self, ctx, *, call, tool_def, args, result):
            ctx.deps.notes.append(result)
            return result.upper()

    return refunding(shop, Editor(), deps_type=Customer), {"deps": customer}


@feature([*REFUND, *AGAIN], REFUND)
def events(shop):
    def see(who, event):
        if isinstance(event, ai.FunctionToolCallEvent | ai.FunctionToolResultEvent | ai.FinalResultEvent):
            shop.did(who, event.event_kind)

    async def handler(ctx, events):
        async for event in events:
            see("handler", event)

    added = capabilities.Hooks(event=lambda ctx, event: see("hook", event)), capabilities.ProcessEventStream(handler)
    return refunding(shop, *added), {"event_stream_handler": handler}


@feature(REFUND, AGAIN, REFUND, inner=[["First."], ["Second."], ["Third."]], quick="approvals")
def a_summary(shop):
    async def shorten(ctx: RunContext, messages):
        if len(messages) < 5:
            return messages
        summary = await Agent(shop.model("inner")).run("Sum up.", message_history=messages[:-2], usage=ctx.usage)
        return [*summary.new_messages(), *messages[-2:]]

    return refunding(shop, capabilities.ProcessHistory(shorten))


@feature(REFUND, ["Paid."], AGAIN)
def a_window(shop):
    def this_turn(messages):
        return messages[max(at for at, each in enumerate(messages) if each.parts[-1].part_kind == "user-prompt") :]

    return refunding(
        shop, capabilities.ProcessHistory(this_turn), capabilities.ReinjectSystemPrompt(), system_prompt="Hi."
    )


@feature(REFUND, ["Paid."], ["A summary."], AGAIN, text="Paid.")
def a_compaction(shop):
    class Summarise(capabilities.AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if len(ctx.messages) == 5:
                ctx.request_compaction()
            return request_context

        async def compact_history(self, ctx, request):
            asking = request.conversation_request
            reply = await asking.model.request(request.messages, asking.settings, asking.parameters)
            part = ai.CompactionPart(reply.text)
            messages = [ai.ModelRequest([part]), request.messages[-1]]
            return capabilities.CompactionResult(messages=messages, part=part, handler="ours", usage=reply.usage)

    return refunding(shop, Summarise())


@feature(500, 500, 500, other=[REFUND], text="Done.")
def a_fallback_model(shop):
    return Agent(FallbackModel(shop.model(), shop.model("other")), tools=[shop.refund])


@feature(["Go away."], ["Hal", CUT], other=[REFUND], text="Done.", quick="crashes")
def a_fallback_after_a_rejected_and_a_broken_reply(shop):
    def is_rude(response: ai.ModelResponse) -> bool:
        return response.text == "Go away."

    return refunding(shop, capabilities.ModelFallback(shop.model("other"), fallback_on=[is_rude, ai.ModelAPIError]))


@feature(["Hal", CUT], other=[REFUND], text="Done.")
def a_fallback_model_after_a_broken_reply(shop):
    return Agent(FallbackModel(shop.model(), shop.model("other")), tools=[shop.refund])


@feature(["Hal", CUT], REFUND, text="Done.")
def a_second_try(shop):
    return refunding(shop, capabilities.RetryOnModelErrors(initial_delay=0))


@feature([{"type": "reasoning", "summary": [], "encrypted_content": "sealed"}, *REFUND], wires=["responses"])
def thinking(shop):
    return refunding(shop, capabilities.Thinking("low"))


SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "rates"}}


@feature([SEARCH, *REFUND], wires=["responses"], tool_options={"web_search": {}, "refund": {"untrusted": "allow"}})
def a_hosted_tool(shop):
    return refunding(shop, capabilities.NativeTool(ai.WebSearchTool()))
