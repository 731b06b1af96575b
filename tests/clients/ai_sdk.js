import assert from "node:assert/strict";
import test from "node:test";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const { baseURL, seeds, thought, remark, calls, forecast } = JSON.parse(process.env.SCENE);

let lastBody;

// The replay engine goes by the seed alone, so this stands in for a model that reads tool results.
function fetchWithSeed(url, options) {
  lastBody = options.body;
  const hasResults = /"tool_call_id"|"function_call_output"/.test(options.body);
  const seed = hasResults ? seeds.answering : seeds.calling;
  return fetch(url, { ...options, body: JSON.stringify({ ...JSON.parse(options.body), seed }) });
}

const settings = { baseURL, apiKey: "unused", fetch: fetchWithSeed };
const models = {
  chat: createOpenAICompatible({ ...settings, name: "tokenwire", includeUsage: true })("hermes"),
  responses: createOpenAI(settings).responses("hermes"),
};
const tools = {
  get_weather: tool({
    inputSchema: z.object({ city: z.string(), days: z.number() }),
    execute: async () => ({ celsius: 7 }),
  }),
  get_time: tool({ inputSchema: z.object({}), execute: async () => "noon" }),
};

for (const [route, model] of Object.entries(models)) {
  for (const generate of [generateText, streamText]) {
    test(`a tool loop with ${generate.name} on ${route}`, async () => {
      const result = await generate({
        model,
        tools,
        prompt: "Hello",
        stopWhen: stepCountIs(3),
        maxRetries: 0,
        providerOptions: { openai: { store: false } },
        onError: ({ error }) => assert.ifError(error),
      });
      const steps = await result.steps;

      assert.deepEqual(steps.map((step) => step.text), [remark, forecast]);
      assert.deepEqual(steps.map((step) => step.finishReason), ["tool-calls", "stop"]);
      assert.deepEqual(steps[0].toolResults.map((call) => [call.toolName, call.input]), calls);
      assert.ok(steps[1].usage.inputTokens > steps[0].usage.inputTokens);
      assert.equal(steps[0].reasoningText, thought);
      assert.ok(lastBody.includes(thought), "the reasoning was not sent back");
    });
  }
}
