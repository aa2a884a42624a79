// Weighted sums along one axis: this interpolates a table, or filters to scale down.
uniform sampler2D source, addend;
uniform sampler2D taps;  // A row for each output: each tap's weight, and its place in the source.
uniform int axis;
out vec4 sum;

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy), place = pixel;
  int count = textureSize(taps, 0).x, row = axis == 0 ? pixel.x : pixel.y;
  sum = fetch(addend, pixel);
  for (int k = 0; k < count; k++) {
    vec2 tap = texelFetch(taps, ivec2(k, row), 0).xy;
    place = axis == 0 ? ivec2(tap.y, pixel.y) : ivec2(pixel.x, tap.y);
    sum += tap.x * texelFetch(source, place, 0);
  }
}
