// WebGL2 as a calculator: a shader runs once for each texel of a float texture.

const SHADERS = JSON.parse(document.getElementById("shaders").textContent);
const ROW = 4096; // Of a list, as `item` in common.glsl has it.

/** A fault that the page's reader can do something about. */
export class Unsupported extends Error {}

export class Gpu {
  #programs = new Map();
  #scratch = [];

  constructor() {
    this.canvas = document.createElement("canvas");
    const options = { antialias: false, depth: false, preserveDrawingBuffer: true };
    this.gl = this.canvas.getContext("webgl2", options);
    if (!this.gl?.getExtension("EXT_color_buffer_float")) {
      throw new Unsupported(
        "This browser offers no WebGL2, which draws the field; turn on its graphics " +
          "acceleration, try another browser, or use “undula render”.",
      );
    }
    this.framebuffer = this.gl.createFramebuffer();
    this.zeros = this.texture(1, 1);
  }

  /** Four floats a texel. It lasts until it is freed. */
  texture(width, height, data = null) {
    const { gl } = this;
    if (Math.max(width, height) > gl.getParameter(gl.MAX_TEXTURE_SIZE)) {
      throw new Unsupported("This field is too large for this device; use “undula render”.");
    }
    const handle = gl.createTexture();
    gl.bindTexture(gl.TEXTURE_2D, handle);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, width, height, 0, gl.RGBA, gl.FLOAT, data);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return { handle, width, height };
  }

  /** A texture of any number of fours. */
  list(numbers) {
    const rows = Math.max(Math.ceil(numbers.length / 4 / ROW), 1);
    const data = new Float32Array(4 * ROW * rows);
    data.set(numbers);
    return this.texture(ROW, rows, data);
  }

  /** A texture that lasts until the next `sweep`. */
  scratch(width, height, data) {
    this.#scratch.push(this.texture(width, height, data));
    return this.#scratch.at(-1);
  }

  sweep() {
    this.free(...this.#scratch.splice(0));
  }

  free(...textures) {
    for (const texture of textures) if (texture) this.gl.deleteTexture(texture.handle);
  }

  /** Runs a shader on a box [x, y, width, height] of a texture, or of the canvas if that is null. */
  run(name, target, uniforms, { box, defines } = {}) {
    const { gl } = this;
    const { width, height } = target ?? this.canvas;
    this.#aim(target);
    gl.viewport(...(box ?? [0, 0, width, height]));
    this.#use(name, uniforms, defines);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    return target;
  }

  /** Draws the nearest of a mesh's triangles over the value `empty`. */
  rasterise(target, uniforms, corners, empty) {
    const { gl } = this;
    const depths = gl.createRenderbuffer();
    gl.bindRenderbuffer(gl.RENDERBUFFER, depths);
    gl.renderbufferStorage(gl.RENDERBUFFER, gl.DEPTH_COMPONENT24, target.width, target.height);
    this.#aim(target);
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.RENDERBUFFER, depths);
    gl.viewport(0, 0, target.width, target.height);
    gl.clearBufferfv(gl.COLOR, 0, [empty, empty, empty, empty]);
    gl.clearBufferfv(gl.DEPTH, 0, [1]);
    gl.enable(gl.DEPTH_TEST);
    this.#use("mesh", uniforms);
    gl.drawArrays(gl.TRIANGLES, 0, corners);
    gl.disable(gl.DEPTH_TEST);
    gl.deleteRenderbuffer(depths);
  }

  /** Resolves once the card has done all that it was given. The page stays responsive meanwhile. */
  async finished() {
    const { gl } = this;
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    do await new Promise((resolve) => setTimeout(resolve));
    while (gl.clientWaitSync(fence, 0, 0) === gl.TIMEOUT_EXPIRED);
    gl.deleteSync(fence);
  }

  /** The floats in a box of a texture, which may be freed as soon as this is called. */
  async read(texture, box = [0, 0, texture.width, texture.height]) {
    const { gl } = this;
    const [values, buffer] = [new Float32Array(4 * box[2] * box[3]), gl.createBuffer()];
    this.#aim(texture);
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
    gl.bufferData(gl.PIXEL_PACK_BUFFER, values.byteLength, gl.STREAM_READ);
    gl.readPixels(...box, gl.RGBA, gl.FLOAT, 0);
    await this.finished();
    gl.bindBuffer(gl.PIXEL_PACK_BUFFER, buffer);
    gl.getBufferSubData(gl.PIXEL_PACK_BUFFER, 0, values);
    gl.deleteBuffer(buffer);
    return values;
  }

  #aim(target) {
    const { gl } = this;
    gl.bindFramebuffer(gl.FRAMEBUFFER, target && this.framebuffer);
    if (!target) return;
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, target.handle, 0);
  }

  #use(name, uniforms, defines = {}) {
    const lines = Object.entries(defines).map((pair) => `#define ${pair.join(" ")}\n`);
    const prelude = `#version 300 es\n${lines.join("")}${SHADERS["common.glsl"]}`;
    const key = name + lines;
    if (!this.#programs.has(key)) this.#programs.set(key, this.#link(prelude, name));
    const { program, setters } = this.#programs.get(key);
    this.gl.useProgram(program);
    for (const [uniform, set] of setters) set(uniforms[uniform]);
  }

  #link(prelude, name) {
    const { gl } = this;
    const source = (file) => SHADERS[file].replace(/#include "(.*)"/g, (_, other) => source(other));
    const program = gl.createProgram();
    const vertex = `${name}.vert` in SHADERS ? `${name}.vert` : "cover.vert";
    const stages = { [vertex]: gl.VERTEX_SHADER, [`${name}.frag`]: gl.FRAGMENT_SHADER };
    for (const [file, stage] of Object.entries(stages)) {
      const shader = gl.createShader(stage);
      gl.shaderSource(shader, prelude + source(file));
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = gl.getAttachedShaders(program).map((shader) => gl.getShaderInfoLog(shader));
      throw new Error(`${name}.frag: ${logs.join("")}${gl.getProgramInfoLog(program)}`);
    }
    const setters = new Map();
    for (let i = 0, units = 0; i < gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS); i++) {
      const { name, type } = gl.getActiveUniform(program, i);
      const unit = type === gl.SAMPLER_2D ? units++ : null;
      setters.set(
        name.split("[")[0],
        this.#setter(gl.getUniformLocation(program, name), type, unit),
      );
    }
    return { program, setters };
  }

  /** A uniform that is left out is zero. */
  #setter(location, type, unit) {
    const { gl } = this;
    if (unit !== null) {
      return (texture) => {
        gl.activeTexture(gl.TEXTURE0 + unit);
        gl.bindTexture(gl.TEXTURE_2D, (texture ?? this.zeros).handle);
        gl.uniform1i(location, unit);
      };
    }
    if (type === gl.FLOAT_MAT3) return (value) => gl.uniformMatrix3fv(location, false, value);
    const form = {
      [gl.BOOL]: "1i",
      [gl.INT]: "1i",
      [gl.INT_VEC2]: "2i",
      [gl.INT_VEC3]: "3i",
      [gl.FLOAT]: "1f",
      [gl.FLOAT_VEC2]: "2f",
      [gl.FLOAT_VEC3]: "3f",
      [gl.FLOAT_VEC4]: "4f",
    }[type];
    const zeros = new Array(Number(form[0])).fill(0);
    return (value) => gl[`uniform${form}v`](location, [value ?? zeros].flat());
  }
}
