// Starts the panels, and keeps them in step with the router's workers.

import { call } from "./api.js";
import { refreshChat, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { forgetWorkers, showModels, updateModels } from "./models.js";
import { BadField, clearProblems, NoAccess, showProblem } from "./problems.js";
import { refreshSpeech, startSpeech } from "./speech.js";
import { refreshTalk, startTalk } from "./talk.js";
import { startVoiceForms } from "./voice-forms.js";
import { expireVoices, refreshVoicesIfOld, startVoices } from "./voices.js";
import { showWorkers } from "./workers.js";

const POLL_MS = 1000;
const POLL_TIMEOUT_MS = 10000;

function showPanel() {
  const links = [...document.querySelectorAll("nav a")];
  const chosen = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.setAttribute("aria-current", link === chosen);
    document.querySelector(`${link.hash}-panel`).hidden = link !== chosen;
  }
}

/** For this tab only: the key is gone when the tab closes. */
function rememberKey() {
  const input = byId("api-key");
  input.value = sessionStorage.getItem("api-key") ?? "";
  input.addEventListener("input", () => sessionStorage.setItem("api-key", input.value));
}

function refreshPanels() {
  showModels();
  refreshChat();
  refreshTalk();
  refreshSpeech();
}

async function refresh() {
  const [askedAt, signal] = [performance.now(), AbortSignal.timeout(POLL_TIMEOUT_MS)];
  try {
    const listing = await (await call("v1/workers", { signal })).json();
    if (await updateModels(listing, askedAt, signal)) expireVoices();
    clearProblems(NoAccess);
    showWorkers(listing.data);
  } catch (error) {
    showWorkers([]);
    forgetWorkers();
    throw error;
  }
  refreshPanels();
  await refreshVoicesIfOld(signal);
}

async function keepRefreshing() {
  const alert = byId("connection-error");
  try {
    if (!document.hidden) await refresh();
    showProblem(alert);
  } catch (error) {
    showProblem(alert, error);
  }
  setTimeout(keepRefreshing, POLL_MS);
}

addEventListener("hashchange", showPanel);
addEventListener("input", () => clearProblems(BadField));
for (const select of document.querySelectorAll("select[data-kind]")) select.addEventListener("change", refreshPanels);
showPanel();
rememberKey();
startChat();
startTalk();
startSpeech();
startVoices();
startVoiceForms();
keepRefreshing();
