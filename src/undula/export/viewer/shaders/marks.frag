// Puts back gaps and extreme values, and writes one block of the screen.
uniform sampler2D values;
uniform sampler2D marks;  // 0 for an ordinary value, GAP, or else the value that was kept.
uniform ivec2 corner;
uniform bool gaps, extremes, whole;
uniform vec4 alpha;  // 1 for the component by which the others were weighted.
out vec4 value;

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy) - corner;
  value = fetch(values, pixel);
  float weight = dot(value, alpha);
  if (weight > 1e-4) value = mix(value / weight, value, bvec4(alpha));
  if (whole) value = roundEven(value);
  vec4 mark = fetch(marks, pixel);
  vec4 missing = step(GAP / 2.0, mark), extreme = abs(sign(mark)) - missing;
  value = mix(value, mark, bvec4(float(gaps) * missing + float(extremes) * extreme));
}
