// One request or spoken turn, drawn as the browser saw it: the wait, the output, and the moments between.

import { byId, counted, element, headline } from "./dom.js";
import { isReadyAfter } from "./models.js";
import { NoWorker } from "./problems.js";

const MAX_REQUESTS = 20;
const MAX_HEARTBEATS_DRAWN = 60;
const MAX_TITLE_CHARS = 200;
const REDRAW_MS = 100;
const SAME_LOSS_MS = 1000; // the router reports a lost worker once for each sentence that it was speaking
const LOSS = { kind: "lost", label: "worker lost at" };
const FAILOVER = { kind: "failover", label: "failover at" };

export class Timeline {
  #title;
  #row = element("li", "");
  #model;
  #startedAt;
  #endedAt = null;
  #state = "running";
  #timer = setInterval(() => this.#tick(), REDRAW_MS);
  #marks = [];
  #numHeartbeats = 0;
  #outputMs = null;
  #summary = "";
  #requestId = "";
  #reason = "";

  constructor(title, { model, startedAt = performance.now() }) {
    [this.#model, this.#startedAt] = [model, startedAt];
    const list = byId("requests");
    list.prepend(this.#row);
    list.children[MAX_REQUESTS]?.remove();
    this.rename(title);
  }

  rename(title) {
    this.#title = title.slice(0, MAX_TITLE_CHARS);
    this.#draw();
  }

  /** Takes the ID that the request has in the router's log. */
  identify(requestId) {
    this.#requestId = requestId ?? "";
  }

  /** Marks this moment. `kind` is the class that draws it. */
  mark(kind, label) {
    const atMs = performance.now() - this.#startedAt;
    if (this.#endedAt === null) this.#marks.push({ kind, label, atMs });
    return atMs;
  }

  heartbeat() {
    if (++this.#numHeartbeats <= MAX_HEARTBEATS_DRAWN) this.mark("heartbeat", "heartbeat");
  }

  /** It becomes a failover once another worker is seen to be ready: held output may follow any loss. */
  loseWorker() {
    const last = this.#losses.at(-1);
    if (!last || performance.now() - this.#startedAt - last.atMs > SAME_LOSS_MS) this.mark(LOSS.kind, LOSS.label);
  }

  /** `unit` is "token" or "audio". Only the first call leaves a mark. */
  output(unit) {
    if (this.#endedAt === null) this.#outputMs ??= this.mark("output", `first ${unit}`);
  }

  summarize(text) {
    this.#summary = text;
  }

  finish() {
    for (const loss of this.#losses) Object.assign(loss, FAILOVER);
    this.#end("done");
  }

  stop(state = "stopped") {
    this.#end(state);
  }

  fail(problem) {
    const { message, status, requestId } = problem;
    this.#reason = status ? `Status ${status}: ${message}` : message;
    this.#requestId ||= requestId ?? "";
    if (problem instanceof NoWorker) Object.assign(this.#losses.at(-1) ?? {}, LOSS);
    this.#end("failed");
  }

  get #losses() {
    return this.#marks.filter(({ kind }) => kind === LOSS.kind || kind === FAILOVER.kind);
  }

  #tick() {
    for (const loss of this.#losses) {
      if (isReadyAfter(this.#model, this.#startedAt + loss.atMs)) Object.assign(loss, FAILOVER);
    }
    this.#draw();
  }

  #end(state) {
    clearInterval(this.#timer);
    [this.#state, this.#endedAt] = [state, performance.now()];
    this.#draw();
  }

  #draw() {
    const totalMs = (this.#endedAt ?? performance.now()) - this.#startedAt;
    const total = [this.#summary, formatDuration(totalMs)].filter(Boolean).join(" in ");
    const footer = element("p", "note", total);
    if (this.#requestId) footer.append(" · ", element("code", "", this.#requestId));
    const parts = [this.#track(totalMs), this.#facts(), element("p", "reason", this.#reason), footer];
    this.#row.replaceChildren(headline(this.#title, this.#state), ...parts);
  }

  #track(totalMs) {
    const placed = (className, atMs) => {
      const node = element("span", className);
      node.style.left = `${(100 * atMs) / totalMs}%`;
      return node;
    };
    const track = element("div", "track", placed("waiting", 0));
    if (this.#outputMs !== null) track.append(placed("flowing", this.#outputMs));
    track.append(...this.#marks.map(({ kind, atMs }) => placed(`mark ${kind}`, atMs)));
    return track;
  }

  /** The track's legend. All heartbeats share one entry. */
  #facts() {
    const firstHeartbeat = this.#marks.find(({ kind }) => kind === "heartbeat");
    const describe = ({ kind, label, atMs }) =>
      kind === "heartbeat" ? counted(this.#numHeartbeats, label) : `${label} ${formatDuration(atMs)}`;
    const facts = this.#marks
      .filter((mark) => mark.kind !== "heartbeat" || mark === firstHeartbeat)
      .map((mark) => element("span", "", element("i", `mark ${mark.kind}`), describe(mark)));
    return element("p", "facts note", ...facts);
  }
}

function formatDuration(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}
