// The user's microphone.

import { Problem } from "./problems.js";

export const INSECURE =
  "Browsers give a microphone only to a page on HTTPS or localhost. " +
  "Open this one at localhost, through an SSH tunnel if need be, or put the router behind HTTPS.";
const REFUSALS = {
  NotAllowedError: "The browser refused the microphone. Allow it for this page in the address bar, and start again.",
  NotFoundError: "The browser finds no microphone. Connect one, and start again.",
  NotReadableError: "The microphone cannot be opened. Another program may be using it.",
};

/** Asks for the microphone, and gives its track. */
export async function openMicrophone() {
  if (!isSecureContext) throw new Problem(INSECURE);
  const audio = { channelCount: 1, echoCancellation: true }; // or a reply would interrupt itself
  const stream = await navigator.mediaDevices.getUserMedia({ audio }).catch(({ name, message }) => {
    throw new Problem(REFUSALS[name] ?? `The microphone cannot be opened: ${message}`);
  });
  return stream.getAudioTracks()[0];
}

/** Calls `onFrame(samples)` with a track's sound, at the context's rate, until the context is closed. */
export async function capture(context, track, onFrame) {
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const mono = { channelCount: 1, channelCountMode: "explicit", numberOfOutputs: 0 };
  const node = new AudioWorkletNode(context, "capture", mono);
  node.port.onmessage = ({ data }) => onFrame(data);
  context.createMediaStreamSource(new MediaStream([track])).connect(node);
}
