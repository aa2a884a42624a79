// Casts parallel rays at a shape's surface. kernels/casting.py takes the same steps.
#include "camera.glsl"
#include "spline.glsl"

uniform vec3 low, high;  // The box, which closes a shape that reaches it.
uniform bool locate;  // Give the point that is seen, and not its colour.
uniform sampler2D draft;  // If it is given: its edges get four rays, and the rest of it is kept.
uniform vec2 subpixels[4];
uniform float edge;
uniform bool painted;
uniform vec3 mean;  // Of its colours, in sRGB.
uniform int count;  // Of the splines.
out vec4 colour;

// Whether the ray meets the surface, and if so where, and with which normal.
bool meets(vec2 pixel, out vec3 point, out vec3 normal) {
  vec3 way = askew(-camera[2]), origin = eye + camera * vec3(aside(pixel), 0);
  vec2 span = through(origin, way, low, high);
  ivec4 grid = gridOf(0);
  float t = span.x, outside = t, inside = 0.0;
  int refinements = 0;
  for (int n = 0; n < 4096 && t < span.y; n++) {
    point = origin + t * way;
    // Far from the surface, one coefficient says how far the ray may go.
    for (; refinements == 0 && t < span.y; point = origin + t * way) {
      ivec3 node = ivec3(floor(point + 0.5));
      vec3 corner = vec3(node & ~7) - 0.5;
      float stride = -1.0 - coefficient(grid, node);
      if (stride < 0.5) break;
      outside = t;
      t += rowOf(grid, node) == 0 ? max(through(point, way, corner, corner + 8.0).y, 0.0) + 0.01
                                  : min(stride, 1.5);
    }
    if (t >= span.y) break;
    vec4 found = spline(grid, point);
    float rise = dot(found.xyz, way), newton = rise > 1e-6 ? -found.w / rise : 1e6;
    normal = found.xyz;
    if (found.w > 0.0 && t == span.x) {
      vec3 depths = min(point - low, high - point);
      normal = step(depths, vec3(min(min(depths.x, depths.y), depths.z)));
      return true;
    }
    if (found.w > 0.0) inside = t;
    else outside = t;
    if (found.w > 0.0 || refinements > 0) {  // The surface is between the two.
      if (abs(newton) < 0.002 || ++refinements > 12) return true;
      t = outside < t + newton && t + newton < inside ? t + newton : (outside + inside) / 2.0;
    } else {
      t += clamp(max(-found.w / max(length(found.xyz), 1.0), min(newton + 0.02, 0.3)), 0.02, 1.0);
    }
  }
  return false;
}

// As fields/colours.py, in linear light.
vec3 paint(vec3 point) {
  if (!painted) return clay;
  vec3 sum = mean;
  for (int n = 1; n < count; n++) {
    vec2 nodes = item(splines, 3 * n + 1).xy;
    sum += spline(gridOf(n), nodes.x * point + nodes.y).w * item(splines, 3 * n + 2).rgb;
  }
  return pow(clamp(sum, 0.0, 1.0), vec3(2.2));
}

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  int rays = 1;
  if (textureSize(draft, 0).x > 1) {
    colour = fetch(draft, pixel);
    vec4 across = fetch(draft, pixel + ivec2(1, 0)) - fetch(draft, pixel - ivec2(1, 0));
    vec4 down = fetch(draft, pixel + ivec2(0, 1)) - fetch(draft, pixel - ivec2(0, 1));
    if (length(vec4(across.ba, down.ba)) < edge) return;
    rays = 4;
  }
  vec4 sum = vec4(0);
  for (int ray = 0; ray < rays; ray++) {
    vec3 point, normal;
    if (!meets(gl_FragCoord.xy + float(rays > 1) * subpixels[ray], point, normal)) continue;
    sum += vec4(locate ? point : lit(normal * camera) * paint(point), 1);
  }
  colour = locate ? sum : vec4(gamma(sum.rgb / max(sum.a, 1.0)), sum.a / float(rays));
}
