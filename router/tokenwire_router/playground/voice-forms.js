// The forms that create, clone and delete voices.

import { call } from "./api.js";
import { byId } from "./dom.js";
import { onSubmit } from "./forms.js";
import { Problem, showProblem } from "./problems.js";
import { expireVoices, findVoice, refreshVoices, showVoices, takesCustomVoices, VOICES_PATH } from "./voices.js";

const LEVELS = ["very_low", "low", "moderate", "high", "very_high"];

const select = byId("voice");
let outcome = null; // of the last change: its status line, and a test of whether that is still true

const hasFile = (voice) => Boolean(voice?.error) || typeof voice?.created_at === "number";

export function startVoiceForms() {
  const [design, clone] = [byId("design-form"), byId("clone-form")];
  for (const levels of [design.elements.pitch, design.elements.speed]) {
    const option = (level) => new Option(level.replace("_", " "), level, level === "moderate");
    levels.append(...LEVELS.map(option));
  }
  design.reset();
  onSubmit(design, () => addVoice(design));
  onSubmit(clone, () => addVoice(clone));
  onSubmit(byId("delete-form"), deleteVoice);
  for (const event of ["change", "listed"]) select.addEventListener(event, describeChoice);
}

function describeChoice() {
  const isCustomizable = takesCustomVoices(byId("speech-model").value);
  for (const id of ["design-form", "clone-form", "delete-voice"]) byId(id).hidden = !isCustomizable;
  byId("instructions-field").hidden = isCustomizable;

  const voice = findVoice(select.value);
  const isGone = select.value && !voice;
  const problem = isGone ? `The router no longer has “${select.value}”. Choose another voice.` : voice?.error;
  showProblem(byId("voice-problem"), problem && (isCustomizable || isGone) ? new Problem(problem) : undefined);
  byId("delete-voice").disabled = !hasFile(voice);
  if (outcome && !outcome.isTrue()) clearOutcome();
}

async function addVoice(form) {
  const body = new FormData(form);
  const typed = body.get("name");
  body.set("name", typed.trim());
  body.set("model", byId("speech-model").value);
  await reporting(form, `Making “${typed.trim()}”…`, async () => {
    const { name } = await (await call(VOICES_PATH, { body })).json();
    await refreshVoices();
    if (form.elements.name.value === typed) form.reset(); // unless the next one is being typed
    select.value = name;
    showVoices(select);
    return [`“${name}” is ready, and chosen above.`, () => select.value === name && hasFile(findVoice(name))];
  });
}

async function deleteVoice() {
  const name = select.value;
  if (!confirm(`Delete the voice “${name}” from the router, for everyone who uses it?`)) return;
  select.focus(); // the button may be about to be disabled
  await reporting(byId("delete-form"), `Deleting “${name}”…`, async () => {
    expireVoices(); // in case it has gone already
    await call(`${VOICES_PATH}/${encodeURIComponent(name)}`, { method: "DELETE" });
    await refreshVoices();
    showVoices(select, { keepsChoice: false });
    const why = findVoice(name) ? " It stays listed because it is built in: its next use makes it anew." : "";
    return [`“${name}” is deleted.${why}`, () => !hasFile(findVoice(name))];
  });
}

/** Shows `progress` in the form while `work` runs. That gives a sentence, and a test of whether it still holds. */
async function reporting(form, progress, work) {
  const status = form.querySelector("[role=status]");
  clearOutcome();
  status.textContent = progress;
  try {
    const [sentence, isTrue] = await work();
    clearOutcome();
    status.textContent = sentence;
    outcome = { status, isTrue };
  } catch (error) {
    status.textContent = "";
    throw error;
  }
}

function clearOutcome() {
  outcome?.status.replaceChildren();
  outcome = null;
}
