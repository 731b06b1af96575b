// What went wrong with a request, and how the page says so.

import { setText } from "./dom.js";

// The API's messages begin with the names of its fields, which the page's user has never seen.
const FIELD_NAMES = { input: "The text", instructions: "The description", audio_sample: "The recording" };

/** A failure, in words for the user. `status` and `requestId` are there if the router answered. */
export class Problem extends Error {
  constructor(message, response) {
    super(message);
    this.status = response?.status;
    this.requestId = response?.headers.get("X-Request-Id");
  }
}

/** One that is about the key or the connection, and so is over once any request succeeds. */
export class NoAccess extends Problem {}

/** One that is over once a worker becomes ready. */
export class NoWorker extends Problem {}

/** One that is over once the user changes a field. */
export class BadField extends Problem {}

/** The problem that an `error` object of the API describes. */
export function problemOf({ message, code, param }, response) {
  const namesField = FIELD_NAMES[param] && message.startsWith(`${param} `);
  const Kind = ["no_worker", "worker_lost"].includes(code) ? NoWorker : Problem;
  return new Kind(namesField ? FIELD_NAMES[param] + message.slice(param.length) : message, response);
}

const shown = new Map();

/** With no `error`, it clears the alert. */
export function showProblem(alert, error) {
  shown.set(alert, error);
  setText(alert, error?.message ?? "");
}

export function clearProblems(Kind) {
  for (const [alert, error] of shown) if (error instanceof Kind) showProblem(alert);
}
