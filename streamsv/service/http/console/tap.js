/** Gives the microphone's samples as 16-bit integers, about ten times a second. */
registerProcessor("tap", class extends AudioWorkletProcessor {
  samples = [];

  process([[channel = []]]) {
    for (const x of channel) this.samples.push(32767 * Math.max(-1, Math.min(1, x)));
    if (this.samples.length >= sampleRate / 10) this.port.postMessage(Int16Array.from(this.samples.splice(0)));
    return true;
  }
});
