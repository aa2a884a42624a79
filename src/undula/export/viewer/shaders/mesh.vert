// A shape's reference, from lists of its vertices and of its triangles' corners.
#include "camera.glsl"

uniform sampler2D vertices, corners;
uniform vec2 size;  // Of the target.
uniform float depth;  // Beyond which nothing lies, before or behind the eye.
out vec3 point;

void main() {
  point = item(vertices, int(item(corners, gl_VertexID >> 2)[gl_VertexID & 3])).xyz;
  vec3 seen = (point - eye) * camera;
  gl_Position = vec4(2.0 * (centre + focal * vec2(1, -1) * seen.xy) / size - 1.0, -seen.z / depth, 1);
}
