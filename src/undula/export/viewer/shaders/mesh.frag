// A shape's reference: shaded, or as the field's distance at each of its points and the shade there.
#include "camera.glsl"
#include "spline.glsl"

uniform bool error;
uniform float density;  // Nodes to a cell.
in vec3 point;
out vec4 colour;

void main() {
  float light = lit(cross(dFdx(point), dFdy(point)) * camera);
  if (error) colour = vec4(spline(gridOf(0), point).w / density, gamma(vec3(light)));
  else colour = vec4(gamma(light * clay), 1);
}
