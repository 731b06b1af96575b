// The AI SDK on its default settings. Each line of input is a turn, and each line of output its end.
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { model, result } = JSON.parse(process.env.SCENE);
const tools = { look_up: tool({ inputSchema: z.object({ topic: z.string() }), execute: () => result }) };
let messages = [];

for await (const line of createInterface({ input: process.stdin })) {
  const { url, key, text, isFirst, stream } = JSON.parse(line);
  messages = [...(isFirst ? [] : messages), { role: "user", content: text }];
  let failure;
  try {
    const reply = await (stream ? streamText : generateText)({
      model: createOpenAI({ baseURL: `${url}/v1`, apiKey: key })(model),
      messages,
      tools,
      stopWhen: stepCountIs(2),
      onError: ({ error }) => (failure = error),
    });
    const steps = await reply.steps;
    messages.push(...(await reply.responseMessages));
    console.log(JSON.stringify({ text: steps.at(-1).text, reasoning: steps.at(-1).reasoningText }));
  } catch (error) {
    console.log(JSON.stringify({ error: (failure ?? error).message }));
  }
}
