// A quadratic B-spline on a sparse grid, as kernels/bricks.py has it, and the light on its surface.
// Points are in nodes. Its value is about the distance from the surface, and positive inside.
uniform sampler2D rows, values;
uniform ivec3 bricks;
uniform vec3 lights[3], powers, clay;
uniform float ambient;

int rowOf(ivec3 node) {
  ivec3 brick = clamp(node >> 3, ivec3(0), bricks - 1);
  int at = (brick.x * bricks.y + brick.y) * bricks.z + brick.z;
  return int(item(rows, at >> 2)[at & 3]);
}

float coefficient(ivec3 node) {
  node = clamp(node, ivec3(0), 8 * bricks - 1);
  int at = rowOf(node) << 9 | (node.x & 7) << 6 | (node.y & 7) << 3 | node.z & 7;
  return item(values, at >> 2)[at & 3];
}

// The gradient, then the value.
vec4 spline(vec3 point) {
  vec3 nearest = floor(point + 0.5), t = point - nearest;
  mat3 weights = mat3(0.5 * (0.5 - t) * (0.5 - t), 0.75 - t * t, 0.5 * (0.5 + t) * (0.5 + t));
  mat3 slopes = mat3(t - 0.5, -2.0 * t, t + 0.5);
  vec4 sum = vec4(0);
  for (int i = 0; i < 3; i++) {
    for (int j = 0; j < 3; j++) {
      for (int k = 0; k < 3; k++) {
        vec3 w = vec3(weights[i].x, weights[j].y, weights[k].z);
        vec3 slope = vec3(slopes[i].x, slopes[j].y, slopes[k].z) * w.yxx * w.zzy;
        sum += coefficient(ivec3(nearest) + ivec3(i, j, k) - 1) * vec4(slope, w.x * w.y * w.z);
      }
    }
  }
  return sum;
}

// As geometry/shading.py: linear light, from a normal in the camera's axes.
vec3 lit(vec3 normal, vec3 paint) {
  normal = normalize(normal.z < 0.0 ? -normal : normal);
  return (ambient + dot(max(normal * mat3(lights[0], lights[1], lights[2]), 0.0), powers)) * paint;
}

vec3 gamma(vec3 light) {
  return pow(light, vec3(1.0 / 2.2));
}
