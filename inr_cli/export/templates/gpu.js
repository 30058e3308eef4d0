// The field on the GPU: four floats for each pixel of a grid.

// Undoes `_packed` in page.py.
async function unpacked(text, texture) {
  const letters = atob(text), packed = new Uint8Array(letters.length);
  for (let i = 0; i < packed.length; i++) packed[i] = letters.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const data = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = 4 * texture.texels, first = Math.ceil(count / 8), used = (data.length - first) / 4;
  const bits = new Uint32Array(4 * texture.width * texture.height);
  for (let i = 0, at = first; i < count; i++) {
    if (!((data[i >> 3] >> (i & 7)) & 1)) continue;
    bits[i] = data[at] | (data[at + used] << 8) | (data[at + 2 * used] << 16) | (data[at + 3 * used] << 24);
    at++;
  }
  return new Float32Array(bits.buffer);
}

class Gpu {
  static SIDE = 2048;  // of the largest grid

  constructor(model, weights, onLost) {
    const canvas = document.createElement("canvas"), gl = canvas.getContext("webgl2");
    if (!gl) throw new Error("This browser has no WebGL 2, or it is switched off");
    const { width, height } = model.texture;
    if (width > gl.getParameter(gl.MAX_TEXTURE_SIZE)) throw new Error("The model is too large for this GPU");
    canvas.addEventListener("webglcontextlost", onLost);
    Object.assign(this, { gl, model, programs: {} });
    // Integers, since drawing to floats is an extension.
    gl.bindRenderbuffer(gl.RENDERBUFFER, gl.createRenderbuffer());
    gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGBA32UI, Gpu.SIDE, Gpu.SIDE);
    gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, gl.getParameter(gl.RENDERBUFFER_BINDING));
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, width, height, 0, gl.RGBA, gl.FLOAT, weights);
  }

  program(name) {
    if (this.programs[name]) return this.programs[name];
    const { gl } = this, program = gl.createProgram();
    const sources = [
      [gl.VERTEX_SHADER, "void main() { gl_Position = vec4(4 * (gl_VertexID & 1) - 1, 2 * (gl_VertexID & 2) - 1, 0, 1); }"],
      [gl.FRAGMENT_SHADER, `#define ${name}\n${this.model.shader}`],
    ];
    for (const [type, source] of sources) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, `#version 300 es\n${source}`);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      throw new Error(`This GPU cannot compile the field (${gl.getProgramInfoLog(program).trim()})`);
    }
    return (this.programs[name] = program);
  }

  // `start`, `across` and `down` have a position in samples for each coordinate. With `ahead`, the
  // result is that of `surface` in view.glsl; and otherwise the channels in `picks`.
  evaluate({ start, across, down, ahead, picks }, width, height) {
    const { gl, model } = this, program = this.program(ahead ? "SURFACE" : "SLICE");
    const place = (name) => gl.getUniformLocation(program, name);
    const byAxis = (numbers) => {
      const ordered = new Array(model.positions).fill(0);
      model.axes.forEach(({ axis }, k) => (ordered[axis] = numbers[k]));
      return ordered;
    };
    const whole = start.map((x) => Math.max(0, Math.floor(x)));
    gl.useProgram(program);
    gl.uniform1iv(place("start_whole"), byAxis(whole));
    gl.uniform1fv(place("start_part"), byAxis(start.map((x, k) => x - whole[k])));
    gl.uniform1fv(place("across"), byAxis(across));
    gl.uniform1fv(place("down"), byAxis(down));
    if (ahead) gl.uniform3fv(place("ahead"), ahead);
    else gl.uniform4iv(place("picks"), picks);
    gl.viewport(0, 0, width, height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    const bits = new Uint32Array(4 * width * height);
    gl.readPixels(0, 0, width, height, gl.RGBA_INTEGER, gl.UNSIGNED_INT, bits);
    return new Float32Array(bits.buffer);
  }

  // Every channel at one position, in the user's units.
  values(start) {
    const { channels } = this.model, still = start.map(() => 0), found = [];
    for (let first = 0; first < channels.length; first += 4) {
      const picks = [0, 1, 2, 3].map((k) => Math.min(first + k, channels.length - 1));
      found.push(...this.evaluate({ start, across: still, down: still, picks }, 1, 1));
    }
    return channels.map(({ offset, scale }, c) => offset + scale * found[c]);
  }
}
