// One tile's FKAN, as fields/reference.py has it, on fours of numbers.
//
// The list begins with ROW items for each tile: where its weights start, in two parts and beside
// the number of its layers; each axis's harmonics; and each layer's outputs, in fours.
uniform sampler2D weights;
vec4 outputs[FOURS];

// Leaves its result in `outputs`.
void network(int tile, float angles[AXES]) {
  int row = tile * ROW;
  vec4 first = item(weights, row);
  int at = (int(first.x) << 12) + int(item(weights, row + 1).x), layers = int(first.y);
  int fours = int(item(weights, row + 2 + AXES).x);
  vec4 inputs[FOURS];
  for (int j = 0; j < fours; j++) outputs[j] = vec4(0);

  for (int axis = 0; axis < AXES; axis++) {
    int harmonics = int(item(weights, row + 2 + axis).x);
    vec2 turn = vec2(cos(angles[axis]), sin(angles[axis])), wave = turn;
    for (int k = 0; k < harmonics; k++, at += 2 * fours) {
      for (int j = 0; j < fours; j++) {
        outputs[j] += wave.x * item(weights, at + j) + wave.y * item(weights, at + fours + j);
      }
      wave = mat2(turn.x, turn.y, -turn.y, turn.x) * wave;
    }
  }
  for (int j = 0; j < fours; j++) outputs[j] += item(weights, at++);

  for (int layer = 1; layer < layers; layer++) {
    int before = fours;
    fours = int(item(weights, row + 2 + AXES + layer).x);
    for (int i = 0; i < before; i++) inputs[i] = sin(outputs[i]);
    for (int j = 0; j < fours; j++) {
      vec4 sum = item(weights, at + 4 * before * fours + j);
      for (int i = 0, k = at + j; i < before; i++, k += 4 * fours) {
        sum += mat4(item(weights, k), item(weights, k + fours),
                    item(weights, k + 2 * fours), item(weights, k + 3 * fours)) * inputs[i];
      }
      outputs[j] = sum;
    }
    at += (4 * before + 1) * fours;
  }
}
