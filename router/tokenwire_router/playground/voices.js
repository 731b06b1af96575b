// The router's voices, and the lists that offer those of a chosen model.

import { call } from "./api.js";
import { byId, setOptions } from "./dom.js";
import { isReady } from "./models.js";

export const VOICES_PATH = "v1/audio/voices";
const FRESH_MS = 15000; // the router reads every voice's file for a listing, and logs it

// Each names its list of models in `data-model`, and gets the event "listed" when it has been filled.
const selects = [...document.querySelectorAll("select[data-model]")];
let voices = [];
let customVoiceModels = [];
let expiresAt = 0;
let lastListing = Promise.resolve();

const modelOf = (select) => byId(select.dataset.model).value;

export const findVoice = (name) => voices.find((voice) => voice.name === name);

export const takesCustomVoices = (model) => customVoiceModels.includes(model);

export function startVoices() {
  for (const select of selects) {
    byId(select.dataset.model).addEventListener("change", () => showVoices(select, { keepsChoice: false }));
  }
  // The user may have changed the voices elsewhere.
  for (const event of ["focus", "hashchange"]) addEventListener(event, expireVoices);
}

export function expireVoices() {
  expiresAt = 0;
}

export async function refreshVoicesIfOld(signal) {
  if (Date.now() >= expiresAt && selects.some((select) => select.checkVisibility())) await refreshVoices(signal);
}

/** Listings take turns, so that an older one cannot undo a newer. */
export function refreshVoices(signal) {
  const list = () => listVoices(signal);
  return (lastListing = lastListing.then(list, list));
}

async function listVoices(signal) {
  ({ voices, custom_voice_models: customVoiceModels } = await (await call(VOICES_PATH, { signal })).json());
  expiresAt = Date.now() + FRESH_MS;
  // A model with no worker has no voices, so its list stays as it was.
  for (const select of selects) if (isReady(modelOf(select))) showVoices(select);
}

/** Offers the voices of the chosen model. Unusable ones are there too, so that they can be deleted. */
export function showVoices(select, { keepsChoice = true } = {}) {
  const model = modelOf(select);
  const options = voices.flatMap(({ name, models, error }) => {
    if (models.includes(model)) return [[name, name]];
    return error && takesCustomVoices(model) ? [[name, `${name} (unusable)`]] : [];
  });
  setOptions(select, options, keepsChoice ? "gone" : null);
  select.dispatchEvent(new Event("listed"));
}
