// Adds one axis's central difference to the magnitude of each component's gradient.
uniform sampler2D before, after, others;
uniform float apart;
out vec4 magnitude;

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  vec4 slope = (fetch(after, pixel) - fetch(before, pixel)) / apart, rest = fetch(others, pixel);
  magnitude = sqrt(rest * rest + slope * slope);
}
