// Runs on the audio thread, and hands the page the microphone's sound as frames of 16-bit PCM.

const FRAME_SAMPLES = 768; // 32 ms

class Capture extends AudioWorkletProcessor {
  #frame = new Int16Array(FRAME_SAMPLES);
  #numSamples = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.#frame[this.#numSamples++] = Math.round(32767 * Math.max(-1, Math.min(sample, 1)));
      if (this.#numSamples < FRAME_SAMPLES) continue;
      this.port.postMessage(this.#frame); // a copy
      this.#numSamples = 0;
    }
    return true;
  }
}

registerProcessor("capture", Capture);
