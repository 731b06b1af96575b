// One turn of a spoken conversation: the user's words, the reply, and their delays on the timeline.

import { counted } from "./dom.js";
import { fromBase64 } from "./pcm.js";
import { Player } from "./player.js";
import { problemOf } from "./problems.js";
import { Timeline } from "./timeline.js";

/** `session` gives it the `conversation`, the text `model`, the audio `context`, and `send(type, fields)`. */
export class Turn {
  replyItemId = null;
  #session;
  #question;
  #timeline = null;
  #reply = null;
  #player = null;
  #isResponding = false; // the router has begun a response, and not ended it
  #isOver = false;
  #heardS = null; // of the reply, if it was interrupted

  constructor(session) {
    this.#session = session;
    this.#question = session.conversation.addQuestion();
    this.#question.setAttribute("aria-busy", "true");
  }

  /** Whether a reply is being written or played. */
  get isAnswering() {
    return Boolean(this.#reply) && !this.#isOver;
  }

  /** Delays count from `spokeUntil`, the time of the user's last sound. */
  endSpeech(spokeUntil) {
    this.#timeline = new Timeline("A spoken turn", { startedAt: spokeUntil });
    this.#timeline.mark("byte", "turn ended");
  }

  showTranscript(text) {
    this.#question.setAttribute("aria-busy", "false");
    this.#question.classList.toggle("remark", !text.trim());
    this.#question.textContent = text.trim() || "No words were heard.";
    if (!text.trim()) return;
    this.#timeline.rename(text);
    this.#timeline.mark("transcript", "transcript");
  }

  failTranscript({ message }) {
    this.#question.setAttribute("aria-busy", "false");
    this.#question.classList.add("remark");
    this.#question.textContent = `Not transcribed. ${message}`;
  }

  beginReply({ id, output_modalities }) {
    this.#isResponding = true;
    this.#reply = this.#session.conversation.addReply(this.#session.model);
    if (output_modalities.includes("audio")) this.#player = new Player(this.#session.context);
    this.#timeline.identify(id);
  }

  addText(text) {
    if (!this.#player) this.#timeline.output("token");
    else if (!this.#reply.text) this.#timeline.mark("words", "first token");
    this.#reply.add(text);
  }

  addAudio(audio) {
    if (this.#isOver) return;
    this.#player.feed(fromBase64(audio));
    this.#timeline.output("audio");
  }

  async endReply({ status, status_details: details, usage }) {
    this.#isResponding = false;
    this.#reply.finish();
    if (this.#isOver) return this.#truncate();
    if (status === "incomplete") this.#reply.remark("Cut off at the token limit.");
    if (status === "completed" && !this.#reply.text.trim()) this.#reply.remark("The model gave no answer.");
    if (status === "failed") this.#reply.remark(`Failed. ${details.error.message}`);
    const tokens = counted(usage?.output_token_details.text_tokens ?? 0, "token");
    this.#timeline.summarize(this.#player ? `${this.#player.receivedS.toFixed(1)} s of audio` : tokens);
    await this.#player?.drain();
    if (this.#isOver) return;
    this.#isOver = true;
    if (status === "failed") this.#timeline.fail(problemOf(details.error));
    else this.#timeline.finish();
  }

  /** Silences the reply. The user's speech cancels the response by itself, but a button does not. */
  interrupt({ cancels }) {
    if (!this.#stop("Interrupted.")) return;
    this.#timeline?.stop("interrupted");
    if (!cancels && this.#reply?.isEmpty) this.#reply.remove(); // the user had only paused
    if (!this.#isResponding) this.#truncate();
    else if (cancels) this.#session.send("response.cancel");
  }

  showHeard(transcript) {
    this.#reply.cutTo(transcript);
  }

  /** Ends the turn with its session, which may have had a `problem`. */
  abandon(problem) {
    if (!this.#question.textContent) this.#question.remove();
    this.#reply?.finish();
    if (!this.#stop(problem ? "Broke off before its end." : "Stopped.")) return;
    if (problem) this.#timeline?.fail(problem);
    else this.#timeline?.stop();
  }

  /** Tells whether the turn was still going on. */
  #stop(remark) {
    if (this.#isOver) return false;
    this.#isOver = true;
    this.#heardS = this.#player?.playedS ?? null;
    this.#player?.stop();
    this.#reply?.remark(remark);
    return true;
  }

  /** Takes what was not heard out of the model's memory, and asks what is left. */
  #truncate() {
    if (this.#heardS === null || !this.replyItemId) return;
    const item = { item_id: this.replyItemId };
    this.#session.send("conversation.item.truncate", { ...item, content_index: 0, audio_end_ms: Math.round(1000 * this.#heardS) });
    this.#session.send("conversation.item.retrieve", item);
  }
}
