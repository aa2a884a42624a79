// From values to colours. It reads the last values that were evaluated, moved to where they now
// belong, so that the picture follows the hand while new ones are on their way.
uniform sampler2D left, right;  // On each side of the wipe.
uniform float wipe, height;
uniform vec2 stretch, shift;

const int VALUE = 0, COLOUR = 1, INKS = 2, MAGNITUDE = 3, PHASE = 4, LARGEST = 5;
uniform int mode;
uniform vec4 shown, alpha;  // 1 for each component that is shown; 1 / opaque for alpha.
uniform vec2 window;  // Its lower end, and its width.
uniform bool light, labels;
uniform bool shaded;  // By the last component.
uniform sampler2D map, profile;
out vec4 colour;

vec3 encoded(vec3 linear) {
  return mix(12.92 * linear, 1.055 * pow(linear, vec3(1.0 / 2.4)) - 0.055, step(0.0031308, linear));
}

vec3 windowed(vec3 value) {
  vec3 share = clamp((value - window.x) / window.y, 0.0, 1.0);
  return light ? encoded(share) : share;
}

vec3 mapped(float value) {
  if (labels) return fetch(map, ivec2(value == 0.0 ? 0.0 : 1.0 + mod(value - 1.0, 255.0), 0)).rgb;
  float at = 255.0 * windowed(vec3(value)).x;
  return mix(fetch(map, ivec2(at, 0)).rgb, fetch(map, ivec2(at + 1.0, 0)).rgb, fract(at));
}

// Through the cube of the picture's colour profile, if it has one.
vec3 managed(vec3 own) {
  int side = textureSize(profile, 0).x;
  if (side == 1) return own;
  vec3 at = own * float(side - 1), below = min(floor(at), float(side - 2)), sum = vec3(0);
  for (int corner = 0; corner < 8; corner++) {
    vec3 node = below + vec3(corner & 1, corner >> 1 & 1, corner >> 2), share = 1.0 - abs(at - node);
    sum += share.x * share.y * share.z * fetch(profile, ivec2(node.x, node.y + float(side) * node.z)).rgb;
  }
  return sum;
}

void main() {
  vec2 pixel = vec2(gl_FragCoord.x, height - gl_FragCoord.y), place = floor(stretch * pixel + shift);
  colour = vec4(0);
  if (any(lessThan(place, vec2(0))) || any(greaterThanEqual(place, vec2(textureSize(right, 0))))) return;
  vec4 value = pixel.x < wipe ? fetch(left, ivec2(place)) : fetch(right, ivec2(place));
  vec4 known = step(value, vec4(GAP / 2.0));
  if (dot(known, shown) == 0.0) return;
  value *= known;

  vec4 own = value * shown, sizes = abs(own);
  vec3 rgb;
  if (mode == COLOUR) rgb = managed(windowed(value.rgb));
  else if (mode == INKS) rgb = (1.0 - windowed(value.rgb)) * (1.0 - windowed(value.aaa));
  else if (mode == MAGNITUDE) rgb = mapped(length(min(sizes, 1e18)));
  else if (mode == PHASE) rgb = mapped(own == vec4(0) ? 0.0 : atan(own.y + own.w, own.x + own.z));
  else if (mode == LARGEST) rgb = mapped(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)));
  else rgb = mapped(dot(value, shown));
  colour = vec4(shaded ? rgb * value.w : rgb, 1) * (alpha == vec4(0) ? 1.0 : clamp(dot(value, alpha), 0.0, 1.0));
}
