"""Runs agents of openai-agents with its defaults. OPENAI_BASE_URL and OPENAI_API_KEY name the server."""

import asyncio

from agents import Agent, Runner, function_tool
from pydantic import create_model

Forecast = create_model("Forecast", sky=str)


async def main() -> None:
    places: list[str] = []

    def weather(input: str) -> str:
        """Returns the weather in a place."""
        places.append(input)
        return "sunny"

    agent = Agent(name="Forecaster", instructions="Be brief.", tools=[function_tool(weather)])
    result = await Runner.run(agent, "What is the weather?")
    assert (places, result.final_output) == (["Zürich\n"], '{"sky": "sunny"}'), (places, result)
    assert result.context_wrapper.usage.input_tokens_details.cached_tokens > 0, result.context_wrapper.usage

    history = [*result.to_input_list(), {"role": "user", "content": "Say that as a forecast."}]
    result = await Runner.run(Agent(name="Clerk", output_type=Forecast), history)
    assert result.final_output == Forecast(sky="sunny"), result

    stream = Runner.run_streamed(agent.clone(output_type=Forecast), "What is the weather?")
    steps = [event.name async for event in stream.stream_events() if event.type == "run_item_stream_event"]
    assert [step for step in steps if "reasoning" not in step] == ["tool_called", "tool_output", "message_output_created"], steps
    assert stream.final_output == Forecast(sky="sunny") and len(places) == 2, stream


if __name__ == "__main__":
    asyncio.run(main())
