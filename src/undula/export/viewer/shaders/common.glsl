// What every shader starts with. Values are counts: see functions.py.
precision highp float;
precision highp int;
precision highp sampler2D;

const float GAP = 3e38;

// A texture that was left out is one texel of zeros, so it reads as zero everywhere.
vec4 fetch(sampler2D source, ivec2 place) {
  return texelFetch(source, clamp(place, ivec2(0), textureSize(source, 0) - 1), 0);
}

// From a list of fours that `Gpu.list` laid out in rows.
vec4 item(sampler2D list, int index) {
  return texelFetch(list, ivec2(index & 4095, index >> 12), 0);
}
