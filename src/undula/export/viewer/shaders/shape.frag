// Casts parallel rays at a shape's surface.
#include "camera.glsl"
#include "spline.glsl"

uniform vec3 low, high;  // The box, which closes a shape that reaches it.
uniform bool locate;  // Give the point that is seen, and not its colour.
uniform sampler2D draft;  // If it is given: its edges get four rays, and the rest of it is kept.
out vec4 colour;

const vec2 SUBPIXELS[4] = vec2[](
  vec2(-0.375, -0.125), vec2(-0.125, 0.375), vec2(0.375, 0.125), vec2(0.125, -0.375));

// Whether the ray meets the surface, and if so where, and with which normal.
bool meets(vec2 pixel, out vec3 point, out vec3 normal) {
  vec3 way = askew(-camera[2]), origin = eye + camera * vec3(aside(pixel), 0);
  vec2 span = through(origin, way, low, high);
  float t = span.x, outside = t, inside = 1e9;
  int halvings = 0;
  for (int n = 0; n < 4096 && t < span.y; n++) {
    point = origin + t * way;
    ivec3 node = ivec3(floor(point + 0.5));
    float stride;
    if (halvings == 0 && rowOf(node) == 0) {
      vec3 corner = vec3(node & ~7) - 0.5;
      stride = through(point, way, corner, corner + 8.0).y + 0.01;
    } else if (halvings == 0 && coefficient(node) < -2.5) {
      stride = 1.0;
    } else {
      vec4 found = spline(point);
      normal = found.xyz;
      if (found.w > 0.0 && n == 0) {
        vec3 depths = min(point - low, high - point);
        normal = step(depths, vec3(min(min(depths.x, depths.y), depths.z)));
        return true;
      }
      if (found.w > 0.0 || halvings > 0) {
        if (found.w > 0.0) inside = t; else outside = t;
        if (++halvings > 9) return true;
        t = (outside + inside) / 2.0;
        continue;
      }
      stride = clamp(-found.w / max(length(found.xyz), 1.0), 0.1, 1.0);
    }
    outside = t;
    t += stride;
  }
  return false;
}

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  int rays = 1;
  if (textureSize(draft, 0).x > 1) {
    colour = fetch(draft, pixel);
    vec4 across = fetch(draft, pixel + ivec2(1, 0)) - fetch(draft, pixel - ivec2(1, 0));
    vec4 down = fetch(draft, pixel + ivec2(0, 1)) - fetch(draft, pixel - ivec2(0, 1));
    if (length(vec4(across.ba, down.ba)) < 0.12) return;
    rays = 4;
  }
  vec4 sum = vec4(0);
  for (int ray = 0; ray < rays; ray++) {
    vec3 point, normal;
    if (!meets(gl_FragCoord.xy + float(rays > 1) * SUBPIXELS[ray], point, normal)) continue;
    sum += vec4(locate ? point : lit(normal * camera, clay), 1);
  }
  colour = locate ? sum : vec4(gamma(sum.rgb / max(sum.a, 1.0)), sum.a / float(rays));
}
