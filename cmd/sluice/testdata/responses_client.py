"""Drives a scripted model through the Responses API with OpenAI's own client: responses_client.py URL."""

import json
import sys
from typing import Any

import openai

REASONING, ANSWER, INPUT = "I will look it up.", '{"sky": "sunny"}', "Zürich\n"
PARAMETERS = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "required": ["input"],
    "additionalProperties": False,
}
FUNCTION = {"type": "function", "name": "weather", "parameters": PARAMETERS, "strict": True}
CUSTOM = {"type": "custom", "name": "weather", "format": {"type": "grammar", "syntax": "regex", "definition": ".+"}}


def both_ways(client: Any, **request: Any) -> list[Any]:
    """Returns the whole response, and the last one of its stream."""
    with client.responses.stream(model="any", **request) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events))), events
    return [client.responses.create(model="any", **request), events[-1].response]


def text(client: Any) -> None:
    request = {"instructions": "Be brief.", "input": "Hi"}
    count = client.responses.input_tokens.count(model="any", **request).input_tokens
    for response in both_ways(client, **request, metadata={"a": "b"}, include=["message.output_text.logprobs"], top_logprobs=2):
        reasoning, message = response.output
        assert (response.status, response.model, response.metadata) == ("completed", "scripted", {"a": "b"}), response
        assert (reasoning.content[0].text, response.output_text) == (REASONING, ANSWER), response
        logprobs = message.content[0].logprobs
        assert "".join(entry.token for entry in logprobs).endswith(ANSWER) and len(logprobs) <= 3, logprobs
        assert {len(entry.top_logprobs) for entry in logprobs} == {2}, logprobs
        assert response.usage.input_tokens == count, (count, response.usage)
        assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens, response.usage


def call_and_result(client: Any) -> None:
    namespace = {"type": "namespace", "name": "functions", "description": "Ours.", "tools": [FUNCTION]}
    question = {"role": "user", "content": "What is the weather?"}
    options = {"reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"], "store": False}
    for tool in FUNCTION, CUSTOM, namespace:
        tools = [{"type": "web_search"}, tool]
        for response in both_ways(client, input=[question], tools=tools, **options):
            reasoning, call = response.output
            assert reasoning.summary[0].text == REASONING and "web_search" in response.warnings[0], response
            given = call.input if tool is CUSTOM else json.loads(call.arguments)["input"]
            assert (call.name, call.namespace, given) == ("weather", "functions" if tool is namespace else None, INPUT), call

            result = {"type": call.type + "_output", "call_id": call.call_id, "output": "sunny"}
            sent = [item.model_dump(exclude_none=True) for item in response.output]
            answer = client.responses.create(model="any", input=[question, *sent, result], tools=tools)
            assert answer.output_text == ANSWER and answer.usage.input_tokens_details.cached_tokens > 0, answer


def choices(client: Any) -> None:
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "weather"}]}
    for choice, kind in (
        (allowed, "function_call"),
        ({"type": "function", "name": "weather"}, "function_call"),
        ("none", "message"),
    ):
        for response in both_ways(client, input="Hi", tools=[FUNCTION], tool_choice=choice):
            assert response.output[-1].type == kind, response


def cut_off(client: Any) -> None:
    tokens = client.responses.create(model="any", input="Hi", tools=[FUNCTION]).usage.output_tokens
    for tool, statuses in (FUNCTION, ["completed", "incomplete"]), (CUSTOM, ["completed"]):
        for response in both_ways(client, input="Hi", tools=[tool], max_output_tokens=tokens - 4):
            assert response.incomplete_details.reason == "max_output_tokens", response
            assert [item.status for item in response.output] == statuses, response


def errors(client: Any) -> None:
    picture = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
    cases: dict[str, dict[str, Any]] = {
        "previous_response_id": {"input": "Hi", "previous_response_id": "resp_1"},
        "input[0].content[0].image_url": {"input": [picture]},
        "context_length_exceeded": {"input": "z " * 5000, "stream": True},
    }
    for cause, request in cases.items():
        try:
            client.responses.create(model="any", **request)
        except openai.BadRequestError as error:
            assert cause in (error.param, error.code), error
        else:
            raise AssertionError(f"{cause} was accepted")


def main() -> None:
    # Strict validation makes the client check each object and event against the specification's types.
    client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="unused", max_retries=0, _strict_response_validation=True)
    for check in errors, text, call_and_result, choices, cut_off:
        check(client)


if __name__ == "__main__":
    main()
