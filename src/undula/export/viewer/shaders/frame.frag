// From a model's sum to the values that the source can hold, as fields/frame.py has it.
uniform sampler2D sum;
uniform sampler2D pins;  // -1 where the samples around are all clear, and 1 where all are opaque.
uniform bool light, whole, weighted;
uniform vec4 gain, bias, low, high;
uniform vec4 alpha;  // 1 for the component that is alpha.
uniform float opaque;
out vec4 value;

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  value = fetch(sum, pixel);
  if (light) value = gain * sinh(value) + bias;
  value = clamp(whole ? roundEven(value) : value, low, high);
  float pin = fetch(pins, pixel).x;
  if (abs(pin) > 0.999999) value = mix(value, vec4(opaque * step(0.0, pin)), bvec4(alpha));
  // A filter weights colours by their opacity.
  if (weighted) value = mix(value * dot(value, alpha), value, bvec4(alpha));
}
