// Plays audio as it arrives, each piece starting on the sample where the last one ends.

import { SAMPLE_RATE } from "./pcm.js";

const CUSHION_S = 0.15; // how late the next piece may be without a gap

export class Player {
  #context;
  #output;
  #numSamples = 0;
  #nextSample = 0; // on the context's clock
  #played = Promise.resolve();
  #stopped = Promise.withResolvers();

  constructor(context) {
    this.#context = context;
    this.#output = new GainNode(context);
    this.#output.connect(context.destination);
  }

  get receivedS() {
    return this.#numSamples / SAMPLE_RATE;
  }

  get playedS() {
    const aheadS = Math.max(this.#nextSample / SAMPLE_RATE - this.#context.currentTime, 0);
    return Math.max(this.receivedS - aheadS, 0);
  }

  feed(samples) {
    const buffer = this.#context.createBuffer(1, samples.length, SAMPLE_RATE);
    buffer.copyToChannel(Float32Array.from(samples, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#output);

    const nowS = this.#context.currentTime;
    const hasRunDry = this.#nextSample <= nowS * SAMPLE_RATE;
    if (hasRunDry) this.#nextSample = Math.ceil((nowS + CUSHION_S) * SAMPLE_RATE);
    source.start(this.#nextSample / SAMPLE_RATE);
    this.#played = new Promise((resolve) => source.addEventListener("ended", resolve));
    this.#nextSample += samples.length;
    this.#numSamples += samples.length;
  }

  /** Resolves when all that was fed has been heard, or the player is stopped. */
  drain() {
    return Promise.race([this.#played, this.#stopped.promise]);
  }

  stop() {
    this.#output.disconnect();
    this.#stopped.resolve();
  }
}
