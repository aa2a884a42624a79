// A ray through a radiance field, by the rule in fields/scenes/volume.py.
#include "camera.glsl"
#include "network.glsl"

uniform sampler2D nodes, occupied;  // The octree; and for each tile, its cells' bits in bytes.
uniform float steps, near, arc, opaque;
uniform vec4 background;
uniform bool locate;  // Give the point where the ray becomes half opaque, and not its colour.
out vec4 colour;

// The tile at a cell of the finest level, or -1 in empty space; and the cells along the leaf's side.
int leaf(ivec3 cell, out int width) {
  int node = 0, shift = DEPTH;
  do {
    ivec3 bits = cell >> --shift & 1;
    node = int(item(nodes, 2 * node + bits.x)[2 * bits.y + bits.z]);
  } while (node > 0 && shift > 0);
  width = 1 << shift;
  return -node - 1;
}

bool isOccupied(int tile, vec3 within) {
  ivec3 cell = clamp(ivec3(within * float(CELLS)), 0, CELLS - 1);
  int at = ((tile * CELLS + cell.x) * CELLS + cell.y) * CELLS + cell.z;
  return (int(item(occupied, at >> 5)[at >> 3 & 3]) >> (7 - (at & 7)) & 1) == 1;
}

void main() {
  vec3 way = askew(camera * normalize(vec3(aside(gl_FragCoord.xy), -1))), sum = vec3(0);
  vec2 span = through(eye, way, vec3(0), vec3(1));
  float t = max(span.x, near), light = 1.0, finest = float(1 << DEPTH);
  // Whole numbers say which leaf the ray is in, so that rounding cannot hold it at a face.
  ivec3 cell = clamp(ivec3((eye + t * way) * finest), 0, (1 << DEPTH) - 1);
  bool inside = t < span.y;
  colour = vec4(0);
  for (int visited = 0; visited < 4096 && inside && light > 0.0; visited++) {
    int width, tile = leaf(cell, width);
    ivec3 first = cell & -width;
    float side = float(width) / finest, apart = side / steps;
    vec3 corner = vec3(first) / finest, exits = (corner + side * step(0.0, way) - eye) / way;
    float exit = min(min(exits.x, exits.y), exits.z), n = ceil(t / apart - 0.5) + 0.5;
    for (; tile >= 0 && n * apart < exit && light > 0.0; n++) {
      vec3 within = (eye - corner + n * apart * way) / side, angles = arc * (2.0 * within - 1.0);
      if (!isOccupied(tile, within)) continue;
      network(tile, float[](angles.x, angles.y, angles.z));
      float passed = exp(-exp(min(outputs[0].x, 30.0)) / steps);
      float weight = light * passed < opaque ? light : light * (1.0 - passed);
      vec3 logits = vec4(1, way) * mat3x4(outputs[1], outputs[2], outputs[3]);
      sum += weight / (1.0 + exp(min(-logits, 30.0)));
      if (light > 0.5 && light - weight <= 0.5) colour = vec4(eye + n * apart * way, 1);
      light -= weight;
    }
    t = max(t, exit);
    cell = clamp(ivec3((eye + t * way) * finest), first, first + width - 1);
    ivec3 leaves = ivec3(equal(exits, vec3(exit))), next = first - 1 + ivec3(step(0.0, way)) * (width + 1);
    cell += leaves * (next - cell);
    inside = cell >> DEPTH == ivec3(0);
  }
  if (locate) return;
  colour = vec4(sum, 1.0 - light) + light * background;
  colour.rgb /= max(colour.a, 1e-6);
}
