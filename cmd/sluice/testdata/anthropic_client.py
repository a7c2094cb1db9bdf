"""Drives a server that has a scripted model with Anthropic's own Python client: anthropic_client.py URL TOKEN."""

import sys
from typing import Any, Literal

import anthropic
import pydantic

URL, TOKEN = sys.argv[1:]
CITY, ANSWER = "Paris, the capital of France", "It is mild today. Enjoy it."
WEATHER: Any = {
    "name": "get_weather",
    "description": "Gives the weather.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}
QUESTION: Any = {"role": "user", "content": "What is the weather in Paris?"}
BASE: Any = {"model": "any", "max_tokens": 2000, "messages": [QUESTION]}
THINKING: Any = {"type": "enabled", "budget_tokens": 1024}


def connect(**login: str) -> Any:
    """Returns a client that checks every answer and event against the API's types."""
    return anthropic.Anthropic(base_url=URL, max_retries=0, _strict_response_validation=True, **login)


def both_ways(client: Any, **request: Any) -> Any:
    """Returns an answer that is the same whether or not it is streamed."""

    def essence(message: Any) -> Any:
        keys = {"type", "text", "thinking", "signature", "name", "input"}
        blocks = [block.model_dump(include=keys) for block in message.content]
        usage = message.usage
        tokens = (usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens)
        return message.model, blocks, message.stop_reason, message.stop_sequence, tokens

    whole = client.messages.create(**BASE | request)
    with client.messages.stream(**BASE | request) as stream:
        streamed = stream.get_final_message()
    assert essence(whole) == essence(streamed), (whole, streamed)
    assert whole._request_id and stream.request_id and whole.timings["id"] == whole.id, whole
    return whole


def text(client: Any) -> None:
    answer = both_ways(client)
    assert (answer.model, answer.content[0].text, answer.stop_reason) == ("scripted", ANSWER, "end_turn"), answer
    answer = both_ways(client, stop_sequences=["today"])
    assert (answer.content[0].text, answer.stop_reason, answer.stop_sequence) == ("It is mild ", "stop_sequence", "today"), answer
    assert both_ways(client, max_tokens=2).stop_reason == "max_tokens"
    assert both_ways(client, max_tokens=0).content == []
    assert [(model.id, model.max_input_tokens) for model in client.models.list()] == [("scripted", 131072)]


def conversation(client: Any, thinking: Any) -> None:
    def system(nonce: int) -> Any:
        texts = [f"x-anthropic-billing-header: cch={nonce};", "Be helpful. " * 200]
        return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}} for text in texts]

    request = {"tools": [{"type": "web_search_20250305", "name": "web_search"}, WEATHER], "thinking": thinking}
    first = both_ways(client, **request, system=system(1))
    thought, call = first.content
    assert thought.thinking == ("" if thinking.get("display") else "Let me see."), first
    assert (call.name, call.input, first.stop_reason) == ("get_weather", {"city": CITY}, "tool_use"), first
    assert first.warnings[0].startswith("tools[0] "), first

    result = {"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "17 degrees"}]}
    messages = [QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = both_ways(client, **request, system=system(2), messages=messages)
    assert second.content[-1].text == ANSWER, second
    usage = second.usage
    assert usage.cache_read_input_tokens > first.usage.input_tokens + first.usage.cache_read_input_tokens - 64, (first, second)

    def count() -> Any:
        return client.messages.count_tokens(model="any", **request, system=system(3), messages=messages).input_tokens

    assert count() == usage.input_tokens + usage.cache_read_input_tokens
    with_thought = count()
    messages[1]["content"] = [call]
    assert count() < with_thought, "the reasoning did not reach the prompt"


def streamed_call(client: Any) -> None:
    events = list(client.messages.create(**BASE, tools=[WEATHER], stream=True))
    assert [event.type for event in events if event.type != "content_block_delta"] == [
        "message_start",
        "content_block_start",
        "content_block_stop",
        "message_delta",
        "message_stop",
    ], events
    assert sum(event.type == "content_block_delta" for event in events) > 2, "the arguments came in one piece"
    cut = client.messages.create(**BASE | {"max_tokens": events[-2].usage.output_tokens - 5}, tools=[WEATHER])
    assert (cut.stop_reason, cut.content[0].input) == ("max_tokens", {}), cut


def tool_runner(client: Any) -> None:
    @anthropic.beta_tool  # type: ignore[untyped-decorator, unused-ignore]
    def get_weather(city: str) -> str:
        """Gives the weather."""
        return "17 degrees" if city == CITY else "unknown"

    assert client.beta.messages.tool_runner(**BASE, tools=[get_weather]).until_done().content[0].text == ANSWER


def structured(client: Any) -> None:
    verdict = pydantic.create_model("Verdict", mild=(bool, ...), sky=(Literal["clear", "grey"], ...))
    # The script cannot leave its reasoning in a way that the grammar allows, so the answer starts after it.
    messages = [QUESTION, {"role": "assistant", "content": "{"}]
    shape = {"type": "json_schema", "schema": verdict.model_json_schema()}
    answer = client.messages.create(**BASE | {"messages": messages}, output_config={"format": shape})
    verdict.model_validate_json("{" + answer.content[0].text)


def refused(client: Any, error: Any, kind: str, words: str, **request: Any) -> None:
    for stream in False, True:
        try:
            client.messages.create(**BASE | request, stream=stream)
        except error as refusal:
            assert refusal.body["type"] == "error" and refusal.body["error"]["type"] == kind, refusal.body
            assert words in refusal.body["error"]["message"], refusal.body
        else:
            raise AssertionError(f"taken: {words}")


def errors(client: Any) -> None:
    refused(connect(api_key="wrong"), anthropic.AuthenticationError, "authentication_error", "x-api-key")
    bad = anthropic.BadRequestError, "invalid_request_error"
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    refused(client, *bad, "messages[0].content[0].source.data must be", messages=[{"role": "user", "content": [image]}])
    refused(client, *bad, "stop_sequences[0]", stop_sequences=[""])
    tool = WEATHER | {"strict": True, "input_schema": {"type": "object", "properties": {"a": {"$ref": "#/missing"}}}}
    tools = [{"type": "bash_20250124", "name": "bash"}, tool]
    refused(client, *bad, "tools[1].input_schema", tools=tools, tool_choice={"type": "any"})
    long: Any = [{"role": "user", "content": "1 " * 70_000}]
    refused(client, *bad, "prompt is too long", messages=long)
    assert client.messages.count_tokens(model="any", messages=long).input_tokens > 131072


if __name__ == "__main__":
    text(connect(auth_token=TOKEN))
    keyed = connect(api_key=TOKEN)
    errors(keyed)
    conversation(keyed, THINKING)
    conversation(keyed, THINKING | {"display": "omitted"})
    streamed_call(keyed)
    tool_runner(keyed)
    structured(keyed)
