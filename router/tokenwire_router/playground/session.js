// A Realtime session: it sends the microphone's frames, and hands each event to its turn.

import { openSocket } from "./api.js";
import { SAMPLE_RATE, toBase64 } from "./pcm.js";
import { Problem, problemOf } from "./problems.js";
import { Turn } from "./turn.js";

const SILENCE_MS = 500; // that ends a turn
const MAX_UNSENT_BYTES = 2 ** 20; // about 15 s of audio
const SERVICE_RESTART = 1012;
const LOST = "The connection to the router was lost. Start again for a new conversation.";
const RESTARTED = "The router is shutting down. Start again for a new conversation, once it is back.";

export class Session {
  #socket = null;
  #end = Promise.withResolvers();
  #turns = new Map(); // by the ID of the user's item
  #latest = null;
  #answered = null; // the turn of the latest response
  #sentMs = 0;
  isHearingSpeech = false;

  constructor(conversation, context, model) {
    Object.assign(this, { conversation, context, model });
  }

  get isAnswering() {
    return this.#answered?.isAnswering ?? false;
  }

  /** Resolves with the problem that ended the session, or with nothing if the user did. */
  get ended() {
    return this.#end.promise;
  }

  async connect({ instructions, transcription, output }, signal) {
    this.#socket = await openSocket(`v1/realtime?model=${encodeURIComponent(this.model)}`, signal);
    this.#socket.onmessage = ({ data }) => this.#take(JSON.parse(data));
    this.#socket.onclose = ({ code }) => this.end(new Problem(code === SERVICE_RESTART ? RESTARTED : LOST));
    const turn_detection = { type: "server_vad", silence_duration_ms: SILENCE_MS };
    const session = {
      type: "realtime",
      instructions,
      output_modalities: [output ? "audio" : "text"],
      reasoning: { effort: "none" },
      audio: { input: { transcription, turn_detection }, output },
    };
    this.send("session.update", { session });
  }

  send(type, fields) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify({ type, ...fields }));
  }

  append(samples) {
    this.#sentMs += (1000 * samples.length) / SAMPLE_RATE;
    this.send("input_audio_buffer.append", { audio: toBase64(samples) });
    if (this.#socket.bufferedAmount > MAX_UNSENT_BYTES) this.end(new Problem(LOST));
  }

  interrupt() {
    this.#answered?.interrupt({ cancels: true });
  }

  end(problem) {
    for (const turn of this.#turns.values()) turn.abandon(problem);
    this.#socket?.close();
    this.#end.resolve(problem);
  }

  #take(event) {
    const turn = this.#turns.get(event.item_id);
    switch (event.type) {
      case "input_audio_buffer.speech_started":
        this.isHearingSpeech = true;
        this.#latest?.interrupt({ cancels: false });
        return this.#turns.set(event.item_id, (this.#latest = new Turn(this)));
      case "input_audio_buffer.speech_stopped":
        this.isHearingSpeech = false;
        return turn.endSpeech(performance.now() - (this.#sentMs - event.audio_end_ms + SILENCE_MS));
      case "conversation.item.input_audio_transcription.completed":
        return turn?.showTranscript(event.transcript);
      case "conversation.item.input_audio_transcription.failed":
        return turn?.failTranscript(event.error);
      case "response.created":
        return (this.#answered = this.#latest).beginReply(event.response);
      case "response.output_item.added":
        return (this.#answered.replyItemId = event.item.id);
      case "response.output_text.delta":
      case "response.output_audio_transcript.delta":
        return this.#answered.addText(event.delta);
      case "response.output_audio.delta":
        return this.#answered.addAudio(event.delta);
      case "response.done":
        return this.#answered.endReply(event.response);
      case "conversation.item.retrieved":
        return this.#turnOfReply(event.item.id)?.showHeard(event.item.content[0]?.transcript ?? "");
      case "conversation.item.deleted": // the router bounds the conversation, and so these turns
        return this.#turns.delete(event.item_id);
      case "error": // a response may end by itself while its cancellation is on the way
        if (event.error.code !== "response_cancel_not_active") this.end(problemOf(event.error));
    }
  }

  #turnOfReply(itemId) {
    return [...this.#turns.values()].findLast((turn) => turn.replyItemId === itemId);
  }
}
