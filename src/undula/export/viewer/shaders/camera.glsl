// An orbit's camera. Its columns are right, up and back, and its lens is in the target's pixels.
uniform mat3 camera;
uniform vec3 eye;
uniform vec2 centre, focal;

// Right and up of the camera's axis: at a distance of 1, or at any if it is orthographic.
vec2 aside(vec2 pixel) {
  return (pixel - centre) / focal * vec2(1, -1);
}

// Where a ray enters and leaves a box.
vec2 through(vec3 origin, vec3 way, vec3 low, vec3 high) {
  vec3 a = (low - origin) / way, b = (high - origin) / way, near = min(a, b), far = max(a, b);
  return vec2(max(max(near.x, near.y), near.z), min(min(far.x, far.y), far.z));
}

// With no part so small that dividing by it overflows.
vec3 askew(vec3 way) {
  return mix(way, vec3(1e-9), lessThan(abs(way), vec3(1e-9)));
}
