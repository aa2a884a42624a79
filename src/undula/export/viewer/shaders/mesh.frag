// A shape's reference: shaded, or with the field's distance at each of its points.
#include "camera.glsl"
#include "spline.glsl"

uniform bool error, cloud;
uniform float density;  // Nodes to a cell.
in vec3 point;
out vec4 colour;

void main() {
  vec3 normal = cross(dFdx(point), dFdy(point));
  vec4 found = error || cloud ? spline(point) : vec4(0);
  if (cloud) normal = found.xyz + 1e-6 * camera[2];  // A point has no face.
  colour = error ? found.wwww / density : vec4(gamma(lit(normalize(normal) * camera, clay)), 1);
}
