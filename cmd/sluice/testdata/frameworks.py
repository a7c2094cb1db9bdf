"""Demands that litellm and LangChain raise their own overflow errors: frameworks.py URL WORDS:LIMIT...

Each prompt has that many words, and the error's message must name the limit.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import litellm
from langchain_anthropic import ChatAnthropic
from langchain_core.exceptions import ContextOverflowError
from langchain_openai import ChatOpenAI

Ask = Callable[[str, bool], Any]  # takes a prompt and whether to stream


def clients(url: str) -> Iterator[tuple[str, type[Exception], Ask]]:
    def chat(model: str, base: str) -> Ask:
        return lambda prompt, stream: litellm.completion(
            model, [{"role": "user", "content": prompt}], stream=stream, api_base=base, api_key="unused"
        )

    def responses(prompt: str, stream: bool) -> Any:
        return litellm.responses(prompt, "openai/sluice", stream=stream, api_base=f"{url}/v1", api_key="unused")

    def langchain(model: Any) -> Ask:
        return lambda prompt, stream: model.stream(prompt) if stream else model.invoke(prompt)

    yield "litellm, chat", litellm.ContextWindowExceededError, chat("openai/sluice", f"{url}/v1")
    yield "litellm, Responses", litellm.ContextWindowExceededError, responses
    yield "litellm, Messages", litellm.ContextWindowExceededError, chat("anthropic/sluice", url)
    openai = {"model": "sluice", "base_url": f"{url}/v1", "api_key": "unused"}
    yield "LangChain, chat", ContextOverflowError, langchain(ChatOpenAI(**openai))
    yield "LangChain, Responses", ContextOverflowError, langchain(ChatOpenAI(**openai, use_responses_api=True))
    yield "LangChain, Messages", ContextOverflowError, langchain(ChatAnthropic(model="sluice", base_url=url, api_key="unused"))


def failure(ask: Ask, prompt: str, stream: bool) -> Exception | None:
    try:
        answer = ask(prompt, stream)
        if stream:
            list(answer)
    except Exception as error:  # noqa: BLE001 (its class is what is tested)
        return error
    return None


def main() -> None:
    url, *cases = sys.argv[1:]
    litellm.suppress_debug_info = True
    faults = []
    for name, overflow, ask in clients(url):
        for stream in (False, True):
            for words, limit in (case.split(":") for case in cases):
                error = failure(ask, "word " * int(words), stream)
                if not isinstance(error, overflow) or limit not in str(error):
                    faults.append(f"{name}, {stream=}, {words} words: {error!r:.500}")
            if error := failure(ask, "Hi", stream):
                faults.append(f"{name}, {stream=}, the next request: {error!r:.500}")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
