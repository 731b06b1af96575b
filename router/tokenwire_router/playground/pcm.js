// The page's audio is 16-bit mono PCM at one rate: in base64 on the wire, and as WAV in a file.

export const SAMPLE_RATE = 24000;

export function fromBase64(text) {
  return new Int16Array(Uint8Array.from(atob(text), (char) => char.charCodeAt(0)).buffer);
}

export function toBase64(samples) {
  return btoa(String.fromCharCode(...new Uint8Array(samples.buffer)));
}

export function toWav(pieces) {
  const data = new Blob(pieces);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const format = [u16(1, 1), u32(SAMPLE_RATE, 2 * SAMPLE_RATE), u16(2, 16)]; // PCM, mono, 16 bits
  const header = ["RIFF", u32(36 + data.size), "WAVEfmt ", u32(16), ...format];
  return new Blob([...header, "data", u32(data.size), data], { type: "audio/wav" });
}
