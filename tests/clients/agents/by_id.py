"""The Agents SDK or LangChain, which send only new items. Runs in the clients' own environment.

Each line of input is a turn, and each line of output its end.
"""

import asyncio
import json
import operator
import os
import sys
from functools import reduce

from openai import APIStatusError, AsyncOpenAI

SCENE = json.loads(os.environ["SCENE"])


def look_up(topic: str) -> str:
    """Reads the notes."""
    return SCENE["result"]


async def agents_turn(history, url, key, text, stream):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool

    model = OpenAIResponsesModel(SCENE["model"], AsyncOpenAI(base_url=url + "/v1", api_key=key))
    agent = Agent("Clerk", model=model, tools=[function_tool(look_up)])
    chain = (
        {"previous_response_id": history[-1]} if history else {"auto_previous_response_id": True}
    )
    if stream:
        result = Runner.run_streamed(agent, text, **chain)
        async for _ in result.stream_events():
            pass
    else:
        result = await Runner.run(agent, text, **chain)
    history.append(result.last_response_id)
    return result.final_output, result.raw_responses[-1].output[0].summary[0].text


async def langchain_turn(history, url, key, text, stream):
    from langchain_core.messages import HumanMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model=SCENE["model"], base_url=url + "/v1", api_key=key, use_previous_response_id=True
    ).bind_tools([notes := tool(look_up)])
    added = [HumanMessage(text)]
    while added:
        history += added
        reply = reduce(operator.add, model.stream(history)) if stream else model.invoke(history)
        history.append(reply)
        added = [notes.invoke(call) for call in reply.tool_calls]
    return reply.text, reply.content_blocks[0]["reasoning"]


async def main(take_turn):
    history = []
    for turn in map(json.loads, sys.stdin):
        if turn.pop("isFirst"):
            history.clear()
        try:
            text, reasoning = await take_turn(history, **turn)
            print(json.dumps({"text": text, "reasoning": reasoning}), flush=True)
        except APIStatusError as error:
            print(json.dumps({"error": error.message}), flush=True)


asyncio.run(main({"agents": agents_turn, "langchain": langchain_turn}[sys.argv[1]]))
