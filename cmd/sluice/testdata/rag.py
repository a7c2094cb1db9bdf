"""A LangChain program that retrieves a note, answers from it, and reads a picture. Its arguments are a base URL and a PNG in base64."""

import sys
from typing import Any

import openai
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

NOTES = [
    "The boiler is serviced every October.",
    "The spare key is under the blue flowerpot.",
    "Rubbish is collected on Tuesdays.",
]
QUESTION = "I am locked out. Where is the key?"


def main() -> None:
    server: dict[str, Any] = {"base_url": sys.argv[1], "api_key": "unused"}
    embeddings = OpenAIEmbeddings(check_embedding_ctx_length=False, **server)
    retriever = InMemoryVectorStore.from_texts(NOTES, embeddings).as_retriever(search_kwargs={"k": 1})
    found = retriever.invoke(QUESTION)[0].page_content
    print("found:", found)
    prompt = ChatPromptTemplate.from_template("{note}\n\nAnswer from that note: {question}")
    chain = prompt | ChatOpenAI(model="chat", temperature=0, max_completion_tokens=40, **server) | StrOutputParser()
    print(chain.invoke({"note": found, "question": QUESTION}))

    image = {"type": "image", "base64": sys.argv[2], "mime_type": "image/png"}
    question = HumanMessage([image, {"type": "text", "text": "What does the sign say?"}])
    print(ChatOpenAI(model="eyes", temperature=0, max_completion_tokens=12, **server).invoke([question]).text)

    try:  # by default, OpenAIEmbeddings sends tiktoken's ids, such as these for "hello world"
        embeddings.client.create(input=[[15339, 1917]], model=embeddings.model)
    except openai.BadRequestError as refusal:
        print(refusal.message)


if __name__ == "__main__":
    main()
