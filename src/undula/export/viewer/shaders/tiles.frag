// The blend of the tiles that reach each point of a lattice.
#include "network.glsl"

// A row for each axis, and for each position along it: the first tile that reaches it,
// the angle in that tile and in the next, and the next one's share.
uniform sampler2D places;
uniform ivec2 plane;
uniform int strides[AXES], group;
uniform int corners;  // 2 ^ AXES. As a constant, it would have compilers copy the network that often.
out vec4 sum;

void main() {
  ivec2 pixel = ivec2(gl_FragCoord.xy);
  sum = vec4(0);
  for (int corner = 0; corner < corners; corner++) {
    float share = 1.0, angles[AXES];
    int tile = 0;
    for (int axis = 0; axis < AXES; axis++) {
      int position = axis == plane.x ? pixel.x : axis == plane.y ? pixel.y : 0;
      vec4 place = texelFetch(places, ivec2(position, axis), 0);
      bool next = (corner >> axis & 1) == 1;
      tile += (int(place.x) + int(next)) * strides[axis];
      angles[axis] = next ? place.z : place.y;
      share *= next ? place.w : 1.0 - place.w;
    }
    if (share == 0.0) continue;
    network(tile, angles);
    sum += share * outputs[group];
  }
}
