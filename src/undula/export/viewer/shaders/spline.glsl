// Quadratic B-splines on sparse grids, as kernels/bricks.py has them, and the light on a surface.
// Points are in nodes. The first spline is about the distance from the surface, positive inside.
// Any others add up to its colour.
uniform sampler2D rows, values;
// Three items each: its bricks along each axis, and where its rows start, in fours; the factor and
// the shift from points to its own nodes; and its colour.
uniform sampler2D splines;
uniform vec3 lights[3], powers, clay;
uniform float ambient;

ivec4 gridOf(int number) {
  return ivec4(item(splines, 3 * number));
}

int rowOf(ivec4 grid, ivec3 node) {
  ivec3 brick = clamp(node >> 3, ivec3(0), grid.xyz - 1);
  int at = (brick.x * grid.y + brick.y) * grid.z + brick.z;
  return int(item(rows, grid.w + (at >> 2))[at & 3]);
}

float coefficient(ivec4 grid, ivec3 node) {
  node = clamp(node, ivec3(0), 8 * grid.xyz - 1);
  int at = rowOf(grid, node) << 9 | (node.x & 7) << 6 | (node.y & 7) << 3 | node.z & 7;
  return item(values, at >> 2)[at & 3];
}

// The gradient, then the value.
vec4 spline(ivec4 grid, vec3 point) {
  vec3 nearest = floor(point + 0.5), t = point - nearest;
  mat3 weights = mat3(0.5 * (0.5 - t) * (0.5 - t), 0.75 - t * t, 0.5 * (0.5 + t) * (0.5 + t));
  mat3 slopes = mat3(t - 0.5, -2.0 * t, t + 0.5);
  vec4 sum = vec4(0);
  for (int n = 0; n < 27; n++) {
    ivec3 at = ivec3(n / 9, n / 3 % 3, n % 3);
    vec3 w = vec3(weights[at.x].x, weights[at.y].y, weights[at.z].z);
    vec3 slope = vec3(slopes[at.x].x, slopes[at.y].y, slopes[at.z].z) * w.yxx * w.zzy;
    sum += coefficient(grid, ivec3(nearest) + at - 1) * vec4(slope, w.x * w.y * w.z);
  }
  return sum;
}

// As geometry/shading.py: the linear light, from a normal in the camera's axes.
float lit(vec3 normal) {
  normal = normalize(normal.z < 0.0 ? -normal : normal);
  return ambient + dot(max(normal * mat3(lights[0], lights[1], lights[2]), 0.0), powers);
}

vec3 gamma(vec3 light) {
  return pow(light, vec3(1.0 / 2.2));
}
