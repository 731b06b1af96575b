// The speech panel.

import { stream } from "./api.js";
import { byId, setText } from "./dom.js";
import { onSubmit, optionalNumber } from "./forms.js";
import { describeLoading, explainWait } from "./models.js";
import { fromBase64, SAMPLE_RATE, toWav } from "./pcm.js";
import { Player } from "./player.js";
import { Timeline } from "./timeline.js";
import { expireVoices } from "./voices.js";

const PROGRESS_MS = 100;
const MAX_LABEL_CHARS = 60;
const NUM_WORDS_IN_FILE_NAME = 6;

const form = byId("speech-form");
const model = byId("speech-model");
const replay = byId("replay");

export function startSpeech() {
  onSubmit(form, speak);
  replay.addEventListener("play", () => form.querySelector(".stop").click());
}

/** A model stays chosen, and so the tools stay: they may hold the user's text, audio, or a failure's reason. */
export function refreshSpeech() {
  setText(byId("speech-status"), model.value ? explainWait(model) : describeLoading());
  byId("speech-tools").hidden = !model.value;
  byId("no-speech-model").hidden = Boolean(model.value || describeLoading());
}

async function speak(signal) {
  const context = new AudioContext({ sampleRate: SAMPLE_RATE });
  const player = new Player(context);
  const timer = setInterval(() => showProgress(player), PROGRESS_MS);
  signal.addEventListener("abort", () => player.stop());
  replay.pause();
  try {
    await record(requestBody(), player, signal);
    await player.drain();
  } finally {
    clearInterval(timer);
    byId("playback").value = "";
    context.close();
    expireVoices(); // this may have created a built-in voice, or found that one has gone
  }
}

function requestBody() {
  return {
    model: model.value,
    input: byId("speech-text").value,
    voice: byId("voice").value,
    instructions: byId("instructions").value,
    speed: byId("speed").valueAsNumber,
    seed: optionalNumber("seed"),
    response_format: "pcm",
    sample_rate: SAMPLE_RATE,
    stream_format: "sse", // unlike plain audio, it shows heartbeats and says why it failed
  };
}

/** Streams speech to the player, and offers it as a file. The earlier file stays until there is new audio. */
async function record(body, player, signal) {
  const timeline = new Timeline(body.input, { model: body.model });
  const pieces = [];
  let isWhole = false;
  try {
    await stream("v1/audio/speech", body, timeline, signal, ({ audio }) => {
      if (!audio) return;
      if (!pieces.length) withdrawRecording();
      pieces.push(fromBase64(audio));
      player.feed(pieces.at(-1));
      timeline.output("audio");
      timeline.summarize(`${player.receivedS.toFixed(1)} s of audio`);
    });
    isWhole = true;
  } finally {
    if (pieces.length) offerRecording(toWav(pieces), body, isWhole);
  }
}

function showProgress({ playedS, receivedS }) {
  const progress = `Playing ${playedS.toFixed(1)} of ${receivedS.toFixed(1)} s`;
  byId("playback").value = receivedS ? progress : "Waiting for the first audio";
}

function withdrawRecording() {
  byId("recording").hidden = true;
  replay.pause();
  URL.revokeObjectURL(replay.src);
}

function offerRecording(wav, { input, voice }, isWhole) {
  const text = input.trim();
  const opening = text.length > MAX_LABEL_CHARS ? `${text.slice(0, MAX_LABEL_CHARS).trimEnd()}…` : text;
  const words = `${voice} ${opening}`.match(/[\p{L}\p{M}\p{N}]+/gu)?.slice(0, NUM_WORDS_IN_FILE_NAME) ?? ["speech"];
  byId("recording-label").textContent = `${voice}: “${opening}”`;
  byId("cut-off").hidden = isWhole;
  byId("download").download = `${words.join("-").toLowerCase()}${isWhole ? "" : "-cut-off"}.wav`;
  replay.src = byId("download").href = URL.createObjectURL(wav);
  byId("recording").hidden = false;
}
