// The router's models, as its workers show them, and the lists that offer them.

import { call } from "./api.js";
import { setOptions } from "./dom.js";
import { clearProblems, NoWorker } from "./problems.js";

const kinds = new Map(); // a worker that is down tells only its model's name
const modalities = new Map();
let workers = [];
let loading = []; // the models that are on their way
let listedAt = 0;
let described = "";

/** Takes a listing of the workers that was asked for at `askedAt`. Tells whether the fleet has changed. */
export async function updateModels(listing, askedAt, signal) {
  const wasReady = new Set(readyWorkers().map(({ address }) => address));
  ({ data: workers, loading } = listing);
  listedAt = askedAt;
  if (readyWorkers().some(({ address }) => !wasReady.has(address))) clearProblems(NoWorker);
  for (const { model, kind } of workers) if (model) kinds.set(model, kind);

  const description = JSON.stringify([loading, workers.map(({ address, model, state }) => [address, model, state])]);
  if (description === described) return false;
  const { data: models } = await (await call("v1/models", { signal })).json();
  for (const { id, input_modalities } of models) modalities.set(id, input_modalities);
  described = description;
  return true;
}

/** For when the router cannot be reached: whatever answers next may be another. */
export function forgetWorkers() {
  [workers, described] = [[], ""];
}

const readyWorkers = () => workers.filter(({ state }) => state === "ready");

export const isReady = (name) => readyWorkers().some(({ model }) => model === name);

/** Whether a model was seen to have a ready worker after that time. */
export const isReadyAfter = (name, time) => listedAt > time && isReady(name);

export const seesImages = (name) => modalities.get(name)?.includes("image") ?? false;

/** Fills each list that has `data-kind` with the models of that kind. */
export function showModels() {
  for (const select of document.querySelectorAll("select[data-kind]")) {
    const known = new Set(workers.map(({ model, last_model }) => model ?? last_model));
    const names = [...known].filter((name) => kinds.get(name) === select.dataset.kind).sort();
    const options = [
      ...names.filter(isReady).map((name) => [name, name]),
      ...names.filter((name) => !isReady(name)).map((name) => [name, `${name} (no worker)`]),
    ];
    setOptions(select, options, "no worker");
  }
}

export function describeLoading() {
  return loading.length ? `Loading ${loading.join(", ")}. This can take minutes the first time.` : "";
}

/** Why the model that is chosen in a list cannot answer now, or "" if it can. */
export function explainWait(select) {
  if (isReady(select.value)) return "";
  if (!select.value) return describeLoading() || `No worker serves a ${select.dataset.kind} model yet.`;
  return `“${select.value}” has no worker now. ${describeLoading() || "This page notices when it is back."}`;
}
