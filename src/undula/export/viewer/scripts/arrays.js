// The page's arrays, which page.py deflated. A filtered one has differences, byte plane by plane.

const TYPES = {
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  float32: Float32Array,
};

async function unpack({ array, dtype, filtered }) {
  const text = atob(document.getElementById(`array-${array}`).textContent);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  if (!filtered) return new TYPES[dtype](planes.buffer);

  const width = TYPES[dtype].BYTES_PER_ELEMENT;
  const words = new TYPES[`uint${8 * width}`](planes.length / width);
  for (let i = 0, word = 0; i < words.length; i++) {
    for (let byte = 0; byte < width; byte++) {
      word = (word + (planes[byte * words.length + i] << (8 * byte))) | 0;
    }
    words[i] = word;
  }
  return new TYPES[dtype](words.buffer);
}

/** A copy of some JSON, with each reference to an array replaced by that array. */
export async function withArrays(spec) {
  if (spec === null || typeof spec !== "object") return spec;
  if ("array" in spec) return unpack(spec);
  const copy = Array.isArray(spec) ? [] : {};
  for (const [key, value] of Object.entries(spec)) {
    copy[key] = typeof value === "object" ? await withArrays(value) : value;
  }
  return copy;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const listOf = (length, item) => Array.from({ length }, (_, index) => item(index));
