// The chat panel.

import { stream } from "./api.js";
import { attach, startAttachments, takeImages } from "./attachments.js";
import { Conversation } from "./conversation.js";
import { byId, counted, element, setText } from "./dom.js";
import { onSubmit, optionalNumber } from "./forms.js";
import { explainWait, seesImages } from "./models.js";
import { showProblem } from "./problems.js";
import { Timeline } from "./timeline.js";

const form = byId("chat-form");
const model = byId("chat-model");
const prompt = byId("prompt");
const conversation = new Conversation(byId("messages"));
let history = [];

export function startChat() {
  onSubmit(form, send);
  startAttachments();
  prompt.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  form.querySelector(".stop").addEventListener("click", () => prompt.focus());
  byId("new-chat").addEventListener("click", () => {
    history = [];
    form.querySelector(".stop").click();
    showProblem(form.querySelector(".error"));
    conversation.clear();
  });
}

export function refreshChat() {
  setText(byId("chat-status"), explainWait(model));
  byId("add-image").hidden = !seesImages(model.value);
  prompt.placeholder = seesImages(model.value) ? "Send a message, or paste or drop an image" : "Send a message";
}

async function send(signal) {
  prompt.focus();
  const [text, images] = [prompt.value, await takeImages()];
  if (!text.trim() && !images.length) return;
  const turns = history; // "New chat" may replace it while we wait
  const question = { role: "user", content: contentOf(text, images) };
  const bubble = conversation.addQuestion(element("div", "images", ...images), text);
  const reply = conversation.addReply(model.value);
  const timeline = new Timeline(text.trim() || images[0].alt, { model: model.value });
  prompt.value = "";
  try {
    await ask([...turns, question], timeline, reply, signal);
  } catch (error) {
    reply.remark(signal.aborted ? "Stopped." : "Broke off before its end.");
    if (reply.isEmpty && turns === history) {
      bubble.remove();
      reply.remove();
      prompt.value = [text, prompt.value].filter(Boolean).join("\n\n");
      images.forEach(attach);
    }
    throw error;
  } finally {
    reply.finish();
    if (!reply.isEmpty) turns.push(question, { role: "assistant", content: reply.text });
  }
}

function contentOf(text, images) {
  if (!images.length) return text;
  const parts = images.map(({ src }) => ({ type: "image_url", image_url: { url: src } }));
  return text.trim() ? [...parts, { type: "text", text }] : parts;
}

async function ask(messages, timeline, reply, signal) {
  const body = {
    model: model.value,
    messages,
    temperature: optionalNumber("temperature"),
    max_completion_tokens: optionalNumber("max-tokens"),
    stream: true,
    stream_options: { include_usage: true },
  };
  await stream("v1/chat/completions", body, timeline, signal, ({ choices, usage }) => {
    const { delta, finish_reason } = choices[0] ?? {};
    if (delta?.content || delta?.reasoning_content) timeline.output("token");
    if (delta?.reasoning_content) reply.addReasoning(delta.reasoning_content);
    if (delta?.content) reply.add(delta.content);
    if (finish_reason === "length") reply.remark("Cut off at the token limit.");
    if (usage) timeline.summarize(counted(usage.completion_tokens, "token"));
  });
  if (!reply.text.trim()) reply.remark("The model gave no answer.");
}
