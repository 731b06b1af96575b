// Calls to the router. Paths are relative, so the page also works behind a proxy's prefix.

import { byId } from "./dom.js";
import { NoAccess, Problem, problemOf } from "./problems.js";

const BROKEN = "The connection broke before the reply was complete.";
const NO_SOCKET =
  "The router answers, but no WebSocket to it opens. " +
  "It may have no room for a session, or a proxy may not pass on the Upgrade and Connection headers.";

/** Sends `body`, if there is one, as JSON or as a form. Throws what the user should be told. */
export async function call(path, { body, method = body ? "POST" : "GET", signal } = {}) {
  const request = { method, body, signal, headers: apiKey() ? { Authorization: `Bearer ${apiKey()}` } : {} };
  if (body && !(body instanceof FormData)) {
    request.body = JSON.stringify(body);
    request.headers["Content-Type"] = "application/json";
  }
  const response = await fetch(path, request).catch(() => {
    throw new NoAccess("The router cannot be reached.");
  });
  if (!response.ok) throw await explainRefusal(response);
  return response;
}

/** Opens a Realtime WebSocket. It can have no headers, so the key is offered as a subprotocol. */
export async function openSocket(path, signal) {
  const encoded = encodeURIComponent(apiKey()).replaceAll("(", "%28").replaceAll(")", "%29");
  const socket = new WebSocket(path, encoded ? ["realtime", `encoded-api-key.${encoded}`] : ["realtime"]);
  signal.addEventListener("abort", () => socket.close());
  await new Promise((resolve) => (socket.onopen = socket.onclose = resolve));
  if (socket.readyState === WebSocket.OPEN) return socket;
  await call("v1/models", { signal }); // a browser hides why a handshake failed, but this may fail alike
  throw new Problem(NO_SOCKET);
}

/** Draws on a timeline while it hands each event to `onEvent`. */
export async function stream(path, body, timeline, signal, onEvent) {
  try {
    const response = await call(path, { body, signal });
    timeline.identify(response.headers.get("X-Request-Id"));
    timeline.mark("byte", "first byte");
    await readEvents(response, timeline, onEvent);
    timeline.finish();
  } catch (error) {
    if (signal.aborted) timeline.stop();
    else timeline.fail(error);
    throw error;
  }
}

async function readEvents(response, timeline, onEvent) {
  let isOpening = true; // the first line comes with the headers, so it is no heartbeat
  for await (const line of readLines(response.body)) {
    if (line === "data: [DONE]") return;
    if (line === ": failover") {
      timeline.loseWorker();
    } else if (line.startsWith(":")) {
      if (!isOpening) timeline.heartbeat();
    } else if (line.startsWith("data: ")) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw problemOf(event.error);
      onEvent(event);
      if (event.type === "speech.audio.done") return;
    }
    isOpening = false;
  }
  throw new Problem(BROKEN);
}

/** Reads the body itself: a pipe would drop what it holds, such as an error, when the body breaks. */
async function* readLines(body) {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  let partial = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (partial + decoder.decode(value, { stream: true })).split("\n");
    partial = lines.pop();
    yield* lines;
  }
}

function apiKey() {
  const key = byId("api-key").value.trim();
  if (/[^ -~]/.test(key)) throw new NoAccess("The API key holds a character that no key can have.");
  return key;
}

async function explainRefusal(response) {
  if (response.status === 401) {
    const advice = apiKey() ? "The router does not accept this API key." : "Enter this router's API key above.";
    return new NoAccess(advice, response);
  }
  const error = (await response.json().catch(() => null))?.error;
  if (error?.message) return problemOf(error, response);
  return new NoAccess(`The server answered with status ${response.status}.`, response); // a proxy
}
