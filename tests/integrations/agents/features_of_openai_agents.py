"""An agent for each feature in the documentation of the OpenAI Agents SDK."""

import agents
from agent_kits import InProcess, call
from agent_wire import CUT
from agents import Agent, GuardrailFunctionOutput, RunContextWrapper, ToolGuardrailFunctionOutput, function_tool
from agents.extensions.handoff_filters import remove_all_tools
from agents.lifecycle import AgentHooksBase, RunHooksBase
from agents.run_config import ModelInputData
from features_of_both import Customer, Features, Score

feature = FEATURES = Features()
REFUND, AGAIN = [call("refund", cents=5)], [call("refund", cents=7)]
RECEIPT = [call("receipt", order="A7")]


def refunding(shop, model="m", tools=(), **options):
    return Agent(model, model=shop.model(model), tools=[function_tool(shop.refund), *tools], **options)


def noting(base, shop):
    """Hooks that note each call, and count the replies in themselves."""

    def hook(name):
        async def note(self, context, *args, **named):
            self.replies += name == "on_llm_end"
            shop.did(base.__name__, name, self.replies)

        return note

    return type(
        "Noting", (base,), {"replies": 0, **{name: hook(name) for name in vars(base) if name.startswith("on_")}}
    )()


@feature(["One moment.", *REFUND, *RECEIPT], AGAIN, quick="crashes", text="One moment.Done.")
def tools(shop):
    settings = agents.ModelSettings(temperature=0.5, tool_choice="required", preserve_raw_usage=True)
    return refunding(shop, tools=[function_tool(shop.receipt)], instructions="Be brief.", model_settings=settings)


@feature([call("coupon", cents=400)], [call("checkout")], quick="crashes")
def context_and_dynamic_instructions(shop):
    def coupon(given: RunContextWrapper[Customer], cents: int) -> None:
        given.context.basket.take_off(cents)

    def checkout(given: RunContextWrapper[Customer]) -> None:
        shop.did("charged", given.context.basket.total)

    def instructions(given, agent):
        shop.did("instructed")
        return f"The total is {given.context.basket.total}."

    tools = [function_tool(coupon), function_tool(checkout)]
    return refunding(shop, tools=tools, instructions=instructions), {"context": Customer()}


@feature(RECEIPT, REFUND)
def a_tool_that_is_enabled_until_it_has_run(shop):
    is_unused = lambda *_: not any("receipt" in each for each in shop.done)  # noqa: E731
    return refunding(shop, tools=[function_tool(shop.receipt, is_enabled=is_unused)])


@feature(
    [call("refund", cents="many")],
    [call("look")],
    [call("nothing")],
    REFUND,
    tool_options={"look": {"harmless": LookupError}},
)
def errors_of_tools(shop):
    def look() -> None:
        shop.did("looked")
        raise LookupError("No such order.")

    config = {"tool_not_found_behavior": "return_error_to_model"}
    return refunding(shop, tools=[function_tool(look)]), {"run_config": config}


@feature([call("photo")], REFUND, wires=["responses"])
def rich_results(shop):
    def photo():
        return [agents.ToolOutputText(text="taken"), agents.ToolOutputImage(image_url="data:,")]

    return refunding(shop, tools=[function_tool(photo)])


@feature([call("crm.receipt", order="A7")], REFUND, wires=["responses"], quick="crashes")
def a_namespace(shop):
    return refunding(
        shop, tools=agents.tool_namespace(name="crm", description="CRM", tools=[function_tool(shop.receipt)])
    )


@feature(REFUND, AGAIN, tool_options={"refund": {"untrusted": "allow"}})
def mcp(shop):
    return Agent("m", model=shop.model(), mcp_servers=[InProcess(shop.mcp_server())])


@feature(REFUND, *[['{"points": 7}']] * 2)
def structured_output(shop):
    return refunding(shop, output_type=Score)


@feature(REFUND, RECEIPT)
def a_tool_that_ends_the_run(shop):
    def decide(given, results):
        shop.did("decided")
        return agents.ToolsToFinalOutputResult(results[0].tool.name == "receipt", results[0].output)

    return refunding(shop, tools=[function_tool(shop.receipt)], tool_use_behavior=decide)


@feature([*REFUND], [call("transfer_to_inner", points=3)], inner=[AGAIN], quick="crashes")
def a_handoff_and_hooks(shop):
    def on_handoff(given, score):
        shop.did("handed", score)
        given.context.notes.append("handed")

    inner = refunding(shop, "inner", hooks=noting(AgentHooksBase, shop))
    handoff = agents.handoff(inner, on_handoff=on_handoff, input_type=Score, input_filter=remove_all_tools)
    return refunding(shop, handoffs=[handoff]), {"context": Customer(), "hooks": noting(RunHooksBase, shop)}


@feature(REFUND, [call("transfer_to_inner")], inner=[AGAIN])
def a_handoff_with_nested_history(shop):
    return refunding(shop, handoffs=[refunding(shop, "inner")]), {"run_config": {"nest_handoff_history": True}}


@feature([call("route")], other=[REFUND], quick="crashes")
def a_handoff_that_chooses(shop):
    desks = {name: refunding(shop, name) for name in ("inner", "other")}

    async def choose(given, arguments):
        shop.did("chose")
        return desks["other" if len(shop.done) == 1 else "inner"]

    return refunding(shop, handoffs=[agents.Handoff("route", "Routes.", {}, choose, "a desk")])


@feature(
    [call("billing", input="Pay.")],
    AGAIN,
    inner=[REFUND, [call("deep", input="Pay.")]],
    other=[REFUND],
    quick="crashes",
)
def agents_as_tools(shop):
    inner = refunding(shop, "inner", tools=[refunding(shop, "other").as_tool("deep", "Deeper.")])
    return refunding(shop, tools=[inner.as_tool("billing", "Bills.", hooks=noting(RunHooksBase, shop))])


@feature([call("billing", points=1)], AGAIN, inner=[REFUND])
def an_agent_as_a_tool_with_its_options(shop):
    async def extract(result):
        return result.final_output.upper()

    def on_stream(streamed):
        if streamed["event"].type == "run_item_stream_event":
            shop.did(streamed["event"].name)

    options = {"parameters": Score, "custom_output_extractor": extract, "on_stream": on_stream}
    return refunding(shop, tools=[refunding(shop, "inner").as_tool("billing", "Bills.", **options)])


@feature(REFUND, inner=[['{"points": 1}']] * 2, quick="crashes", text="Done.")
def guardrails(shop):
    async def on_topic(given, agent, input):
        verdict = await agents.Runner.run(Agent("judge", model=shop.model("inner"), output_type=Score), input)
        return GuardrailFunctionOutput(verdict.final_output, False)

    def polite(given, agent, output):
        return GuardrailFunctionOutput(shop.did("judged", output), False)

    before, after = [agents.InputGuardrail(on_topic, run_in_parallel=False)], [agents.OutputGuardrail(polite)]
    return refunding(shop, input_guardrails=before, output_guardrails=after)


@feature(REFUND)
def a_guardrail_beside_the_request(shop):
    guardrail = agents.InputGuardrail(lambda *_: GuardrailFunctionOutput(shop.did("judged"), False))
    return refunding(shop), {"run_config": {"input_guardrails": [guardrail]}}


@feature([*RECEIPT, call("receipt", order="secret"), call("receipt", order="bad")], REFUND)
def guardrails_of_tools(shop):
    def refusing(word):
        def judge(data):
            if word == "secret":  # a guardrail of the input looks again before a call that has waited
                shop.did("judged")
            if word in data.context.tool_arguments:
                return ToolGuardrailFunctionOutput.reject_content("Not that.")
            return ToolGuardrailFunctionOutput.allow()

        return judge

    tool = function_tool(shop.receipt)
    tool.tool_input_guardrails = [agents.ToolInputGuardrail(refusing("bad"))]
    tool.tool_output_guardrails = [agents.ToolOutputGuardrail(refusing("secret"))]
    return refunding(shop, tools=[tool])


@feature(REFUND, ["Paid."], AGAIN)
def filters_of_the_input(shop):
    def summarised(history, new):
        shop.did("summarised")
        return [{"role": "user", "content": f"There were {len(history)} items."}, *new] if history else new

    def reminded(data):
        shop.did("reminded")
        return ModelInputData([*data.model_data.input, {"role": "user", "content": "Be brief."}], "Be kind.")

    return refunding(shop), {"run_config": {"session_input_callback": summarised, "call_model_input_filter": reminded}}


@feature(REFUND, AGAIN)
def an_error_handler(shop):
    def give_up(data):
        shop.did("gave up")
        return agents.RunErrorHandlerResult("That is all.")

    return refunding(shop), {"max_turns": 2, "error_handlers": {"max_turns": give_up}}


@feature(["Hal", CUT], REFUND, text="Done.", quick="crashes")
def a_second_try(shop):
    retry = agents.ModelRetrySettings(1, backoff={"initial_delay": 0}, policy=lambda context: True)
    return refunding(shop, model_settings=agents.ModelSettings(retry=retry))


SEALED = {"encrypted_content": "sealed"}


@feature(
    [{"type": "reasoning", "summary": [], **SEALED}, *REFUND],
    [{"type": "compaction", **SEALED}, "Paid."],
    wires=["responses"],
)
def reasoning_and_compaction(shop):
    return refunding(shop, model_settings=agents.ModelSettings(context_management=[{"type": "compaction"}]))


SEARCH = {"type": "web_search_call", "status": "completed", "action": {"type": "search", "query": "rates"}}


@feature([SEARCH, *REFUND], wires=["responses"], tool_options={"web_search": {}, "refund": {"untrusted": "allow"}})
def a_hosted_tool(shop):
    return refunding(shop, tools=[agents.WebSearchTool()])
