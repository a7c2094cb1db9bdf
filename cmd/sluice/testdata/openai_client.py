"""Drives a running server with OpenAI's own Python client: openai_client.py tiny|tools URL."""

import json
import sys
import time
from typing import Any

import jsonschema
import openai

HELLO: Any = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
PERSON: Any = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 8}, "age": {"type": "integer", "minimum": 0, "maximum": 120}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def chat_and_streaming(client: Any) -> None:
    request = {"model": "any", "messages": HELLO, "seed": 1, "max_completion_tokens": 12, "logprobs": True, "top_logprobs": 2}
    extra = {"ignore_eos": True, "top_k": -1, "min_p": 0.01, "repetition_penalty": 1.1, "made_up": 1}
    whole = client.chat.completions.create(**request, extra_body=extra)
    choice = whole.choices[0]
    assert (choice.finish_reason, whole.usage.completion_tokens) == ("length", 12), whole
    assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 12
    assert bytes(b for entry in choice.logprobs.content for b in entry.bytes).decode(errors="replace") == choice.message.content

    chunks = list(
        client.chat.completions.create(**request, extra_body=extra, stream=True, stream_options={"include_usage": True})
    )
    tokens = [chunk for chunk in chunks[:-1] if chunk.choices[0].logprobs]  # a keep-alive has none
    assert len(tokens) == 12 and chunks[-1].usage.total_tokens == whole.usage.total_tokens, chunks
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == choice.message.content

    text = client.completions.create(model="any", prompt=["a", "b"], n=2, logprobs=1, extra_body={"ignore_eos": True})
    assert [len(choice.logprobs.tokens) for choice in text.choices] == [16] * 4, text
    assert client.models.list().data[0].context_length == client.models.retrieve("any").max_model_len == 2048


def timings(client: Any) -> None:
    request = {"model": "any", "messages": HELLO, "max_tokens": 8, "extra_body": {"ignore_eos": True}}
    whole = client.chat.completions.create(**request, extra_headers={"X-Request-Id": "mine-1"})
    assert (whole._request_id, whole.timings["id"], whole.timings["predicted_n"]) == ("mine-1", whole.id, 8), whole
    assert whole.timings["cache_n"] + whole.timings["prompt_n"] == whole.usage.prompt_tokens, whole
    *chunks, last = client.chat.completions.create(**request, stream=True)
    assert (last.choices[0].finish_reason, last.timings["id"]) == ("length", last.id), last
    assert not any(hasattr(chunk, "timings") for chunk in chunks), chunks
    with client.responses.stream(model="any", input="Hi", max_output_tokens=16) as stream:
        response = list(stream)[-1].response
    assert (response.timings["id"], response.timings["predicted_n"]) == (response.id, response.usage.output_tokens), response


def constraints(client: Any) -> None:
    shape = {"type": "json_schema", "json_schema": {"name": "person", "schema": PERSON, "strict": True}}
    for choice in client.chat.completions.create(model="any", messages=HELLO, response_format=shape, n=8, seed=1).choices:
        jsonschema.validate(json.loads(choice.message.content), PERSON)

    tools = [{"type": "function", "function": {"name": "greet", "parameters": PERSON, "strict": True}}]
    with client.chat.completions.stream(model="any", messages=HELLO, tools=tools, tool_choice="required", seed=1) as stream:
        calls = stream.get_final_completion().choices[0].message.tool_calls
    assert calls
    for call in calls:
        jsonschema.validate(call.function.parsed_arguments, PERSON)


def errors(client: Any) -> None:
    unsupported = {"type": "json_schema", "json_schema": {"name": "n", "strict": True, "schema": {"uniqueItems": True}}}
    cases: dict[str, dict[str, Any]] = {
        "image_url": {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
        "uniqueItems": {"messages": HELLO, "response_format": unsupported},
        "context_length_exceeded": {"messages": [{"role": "user", "content": "z " * 3000}]},
    }
    for cause, request in cases.items():
        try:
            client.chat.completions.create(model="any", **request)
        except openai.BadRequestError as error:
            assert cause in f"{error.code} {error}" and error.type == "invalid_request_error", error
            assert error.request_id, error
        else:
            raise AssertionError(f"{cause} was accepted")


def hang_up(client: Any) -> None:
    with client.chat.completions.create(
        model="any", messages=HELLO, n=32, stream=True, extra_body={"ignore_eos": True}
    ) as stream:
        next(stream)


def start_batch(client: Any, url: str, bodies: list[Any]) -> Any:
    lines = "".join(
        json.dumps({"custom_id": f"r/{i}", "method": "POST", "url": url, "body": b}) + "\n" for i, b in enumerate(bodies)
    )
    hour = {"anchor": "created_at", "seconds": 3600}
    file = client.files.create(file=("in.jsonl", lines.encode()), purpose="batch", expires_after=hour)
    assert (file.bytes, file.expires_at - file.created_at) == (len(lines), 3600), file
    assert client.files.wait_for_processing(file.id) == file
    return client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h", metadata={"night": "1"})


def await_batch(client: Any, batch: Any) -> tuple[Any, list[Any], list[Any]]:
    """Returns a batch that has ended, with the lines of its output file and of its error file."""
    deadline = time.monotonic() + 120
    while batch.status not in ("completed", "cancelled", "failed"):
        assert time.monotonic() < deadline, batch
        time.sleep(0.05)
        batch = client.batches.retrieve(batch.id)
    output, failures = (
        [json.loads(line) for line in client.files.content(file_id).iter_lines()] if file_id else []
        for file_id in (batch.output_file_id, batch.error_file_id)
    )
    counts = batch.request_counts
    assert (counts.completed, counts.failed, counts.total) == (len(output), len(failures), len(output + failures)), batch
    return batch, output, failures


def batches(client: Any) -> None:
    chat = {"model": "any", "messages": HELLO, "seed": 1, "n": 2, "max_completion_tokens": 8, "logprobs": True}
    started = start_batch(client, "/v1/chat/completions", [chat, chat | {"temperature": -1}])
    response = {"model": "any", "input": "Hi", "temperature": 0, "max_output_tokens": 8}
    of_responses = start_batch(client, "/v1/responses", [response])

    batch, (answer,), (failure,) = await_batch(client, started)
    direct = client.chat.completions.create(**chat)
    body = openai.types.chat.ChatCompletion.model_validate(answer["response"]["body"])
    assert [choice.to_dict() for choice in body.choices] == [choice.to_dict() for choice in direct.choices], body
    assert (batch.usage.total_tokens, batch.model) == (direct.usage.total_tokens, direct.model), batch
    assert batch.metadata == {"night": "1"}, batch
    assert (failure["custom_id"], failure["response"]["status_code"], failure["error"]["line"]) == ("r/1", 400, 2), failure
    _, (answer,), _ = await_batch(client, of_responses)
    text = openai.types.responses.Response.model_validate(answer["response"]["body"]).output_text
    assert text == client.responses.create(**response).output_text

    endless = start_batch(client, "/v1/completions", [{"prompt": "a", "max_tokens": 200, "ignore_eos": True, "n": 8}] * 200)
    assert client.batches.cancel(endless.id).status == "cancelling"
    batch, _, failures = await_batch(client, endless)
    assert (batch.status, failures[-1]["error"]["code"]) == ("cancelled", "batch_cancelled"), batch

    assert [listed.id for listed in client.batches.list(limit=2)] == [endless.id, of_responses.id, started.id]
    assert len(client.files.list(purpose="batch").data) == 3
    assert all(client.files.delete(file.id).deleted for file in client.files.list(limit=2))
    assert client.files.list().data == []


def tool_call_and_result(client: Any) -> None:
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Get the current weather in a city", "parameters": parameters}
    request = {"model": "any", "tools": [{"type": "function", "function": function}], "temperature": 0, "max_tokens": 40}
    messages: Any = [{"role": "user", "content": "What is the weather in Paris?"}]
    choice = client.chat.completions.create(messages=messages, **request).choices[0]
    assert choice.finish_reason == "tool_calls", choice
    (call,) = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"}), call

    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17}'}]
    answer = client.chat.completions.create(messages=messages, **request).choices[0].message
    assert "17" in answer.content, answer


def main() -> None:
    part, url = sys.argv[1:]
    # Strict validation makes the client check each answer against the specification's types.
    client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0, _strict_response_validation=True)
    tiny = [chat_and_streaming, timings, constraints, errors, hang_up, batches]
    for check in {"tiny": tiny, "tools": [tool_call_and_result]}[part]:
        check(client)


if __name__ == "__main__":
    main()
