// Plays samples through the browser's audio.

import { clamp } from "./arrays.js";

export class Player {
  /** In samples, while it is not playing. */
  #position = 0;
  #source = null;

  /** `changed` is called when it starts or stops. */
  constructor(rate, changed) {
    Object.assign(this, { rate, changed });
  }

  get playing() {
    return this.#source !== null;
  }

  get position() {
    return (
      this.#position + (this.playing ? (this.context.currentTime - this.started) * this.rate : 0)
    );
  }

  /** From its position on. Each channel is an array of samples from -1 to 1. */
  play(channels) {
    this.stop();
    this.context ??= new AudioContext();
    // Browsers take only common rates for a buffer, but play it at any speed.
    const [length, sampleRate] = [channels[0].length, clamp(this.rate, 8000, 96000)];
    const buffer = new AudioBuffer({ length, sampleRate, numberOfChannels: channels.length });
    channels.forEach((samples, n) => buffer.copyToChannel(samples, n));
    this.#source = new AudioBufferSourceNode(this.context, {
      buffer,
      playbackRate: this.rate / sampleRate,
    });
    this.#source.connect(this.context.destination);
    this.#source.onended = () => this.stop(0);
    this.#source.start(0, this.#position / sampleRate);
    this.started = this.context.currentTime;
    this.changed();
  }

  stop(position = this.position) {
    if (this.playing) Object.assign(this.#source, { onended: null }).stop();
    [this.#source, this.#position] = [null, position];
    this.changed();
  }
}
