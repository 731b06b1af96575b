// The talk panel: a spoken conversation over the Realtime API.

import { Conversation } from "./conversation.js";
import { byId, setText } from "./dom.js";
import { onSubmit } from "./forms.js";
import { capture, INSECURE, openMicrophone } from "./microphone.js";
import { describeLoading, explainWait, isReady } from "./models.js";
import { SAMPLE_RATE } from "./pcm.js";
import { NoWorker, Problem } from "./problems.js";
import { Session } from "./session.js";

const form = byId("talk-form");
const [listener, writer, speaker] = ["listening", "text", "speech"].map((role) => byId(`talk-${role}-model`));
const conversation = new Conversation(byId("turns"));
let session = null;

export function startTalk() {
  onSubmit(form, talk);
  byId("interrupt").addEventListener("click", () => session?.interrupt());
  addEventListener("keydown", ({ key }) => key === "Escape" && session?.interrupt());
}

export function refreshTalk() {
  const waits = [listener, writer].map(explainWait).filter(Boolean);
  const silence = isReady(speaker.value) ? "" : "No speech model is ready, so replies come as text.";
  const notice = isSecureContext ? (waits[0] ?? silence) : INSECURE;
  setText(byId("talk-status"), listener.value ? notice : describeLoading());
  form.hidden = !listener.value;
  byId("no-listening-model").hidden = Boolean(listener.value || describeLoading());
  for (const field of [speaker, byId("talk-voice")]) field.closest("label").hidden = !speaker.value;
}

async function talk(signal) {
  const wait = explainWait(listener) || explainWait(writer);
  if (wait) throw new NoWorker(wait);
  const context = new AudioContext({ sampleRate: SAMPLE_RATE });
  session = new Session(conversation, context, writer.value);
  signal.addEventListener("abort", () => session.end());
  showActive(true);
  const opening = openMicrophone();
  try {
    showState("Waiting for the microphone");
    const track = await Promise.race([opening, session.ended]);
    signal.throwIfAborted();
    track.addEventListener("ended", () => session.end(new Problem("The microphone was disconnected.")));
    showState("Connecting");
    await session.connect(readSettings(), signal);
    conversation.clear();
    await capture(context, track, hear);
    const problem = await session.ended;
    if (problem) throw problem;
  } finally {
    opening.then((track) => track.stop(), () => {}); // even if it is allowed only after the user has left
    session.end();
    session = null;
    context.close();
    showActive(false);
  }
}

function readSettings() {
  const output = { model: speaker.value, voice: byId("talk-voice").value || undefined };
  return {
    instructions: byId("talk-instructions").value,
    transcription: { model: listener.value, language: byId("talk-language").value.trim() },
    output: isReady(speaker.value) ? output : undefined,
  };
}

function hear(samples) {
  if (!session) return;
  session.append(samples);
  const peak = samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);
  byId("level").style.setProperty("--level", Math.sqrt(peak / 32768));
  byId("interrupt").setAttribute("aria-disabled", !session.isAnswering);
  if (session.isHearingSpeech) showState("Hearing you");
  else showState(session.isAnswering ? "Answering" : "Listening");
}

const showState = (text) => setText(byId("talk-state"), text);

/** A session keeps the settings that it began with. Its tab shows that the microphone is on. */
function showActive(isActive) {
  const leaving = byId(isActive ? "talk-settings" : "talk-live");
  if (leaving.contains(document.activeElement)) form.querySelector(".stop").focus();
  byId("talk-settings").disabled = isActive;
  byId("talk-live").hidden = !isActive;
  byId("talk-link").classList.toggle("live", isActive);
}
