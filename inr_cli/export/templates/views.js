// The ways to look at a field. A view maps the canvas's pixels to positions, and colours floats.

const BACKGROUND = [242, 242, 242];
const GREYS = [[0, 0, 0], [255, 255, 255]];
const HEAT = [[38, 20, 92], [48, 92, 150], [34, 150, 140], [118, 204, 88], [250, 232, 60]];
const SIGNED = [[20, 70, 140], [120, 175, 215], [250, 250, 250], [240, 160, 125], [160, 25, 40]];

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const added = (a, b, factor) => a.map((x, k) => x + factor * b[k]);

function onScale(stops, share, rgb) {
  const place = clamp(share, 0, 1) * (stops.length - 1), k = Math.min(Math.floor(place), stops.length - 2);
  for (let c = 0; c < 3; c++) rgb[c] = stops[k][c] + (place - k) * (stops[k + 1][c] - stops[k][c]);
}

// With the digits that tell it from a neighbour `step` away.
function written(x, step) {
  const digits = Math.ceil(Math.log10(Math.abs(x / step) + 1)) + 1;
  return String(Number(x.toPrecision(clamp(digits || 2, 2, 15))));
}

// Two axes across the canvas, and the others at their sliders.
class Slice {
  constructor(model, [first, second]) {
    Object.assign(this, { model, shown: [first, second], channel: 0 });
    this.centre = model.axes.map(({ length }) => (model.downwards ? Math.floor(length / 2) + 0.5 : length / 2));
    this.reset();
  }

  reset() {
    for (const k of this.shown) this.centre[k] = this.model.axes[k].length / 2;
    this.zoom = 1;
  }

  grid(width, height) {
    const { axes, downwards, colour, channels } = this.model, [a, b] = this.shown.map((k) => axes[k]);
    const fit = a.extent && Math.min(width / a.extent, height / b.extent);
    const [wide, high] = fit ? [fit * a.extent, fit * b.extent] : [width, height];
    const along = (axis, step) => axes.map((each) => (each === axis ? step / this.zoom : 0));
    const across = along(a, a.length / wide), down = along(b, ((downwards ? 1 : -1) * b.length) / high);
    const start = added(added(this.centre, across, (1 - width) / 2), down, (1 - height) / 2);
    const own = colour ? [0, 1, 2, channels.length - 1] : new Array(4).fill(this.channel);
    return { start, across, down, picks: this.tiles ? [...own.slice(0, 3), -1] : own };
  }

  drag(dx, dy, width, height) {
    const { across, down } = this.grid(width, height);
    this.centre = added(added(this.centre, across, -dx), down, -dy);
    for (const k of this.shown) this.centre[k] = clamp(this.centre[k], 0, this.model.axes[k].length);
  }

  magnify(factor, x, y, width, height) {
    factor = clamp(this.zoom * factor, 0.25, 1e30) / this.zoom;
    this.zoom *= factor;
    this.drag((1 - factor) * (x - width / 2), (1 - factor) * (y - height / 2), width, height);
  }

  position(gpu, grid, x, y) {
    const found = added(added(grid.start, grid.across, x), grid.down, y);
    return found.every((p, k) => p >= 0 && p <= this.model.axes[k].length) ? found : null;
  }

  share(value, channel) {
    const { offset, scale, span } = this.model.channels[channel];
    return (offset + scale * value - span[0]) / (span[1] - span[0]);
  }

  // Whether the pixel has a colour, which is then in `rgb`.
  shade(floats, at, grid, x, y, rgb) {
    const { axes, colour, channels, distance, downwards } = this.model, [a, b] = this.shown;
    const p = grid.start[a] + x * grid.across[a], q = grid.start[b] + y * grid.down[b];
    if (p < 0 || q < 0 || p > axes[a].length || q > axes[b].length || Number.isNaN(floats[at])) return false;
    if (colour) {
      const alpha = channels.length > 3 && !this.tiles ? clamp(this.share(floats[at + 3], 3), 0, 1) : 1;
      for (let c = 0; c < 3; c++) rgb[c] = alpha * 255 * this.share(floats[at + c], c) + (1 - alpha) * BACKGROUND[c];
      return true;
    }
    const share = this.share(floats[at], this.channel);
    onScale(distance ? SIGNED : downwards ? GREYS : HEAT, share, rgb);
    if (distance && Math.floor(24 * share) % 2) for (let c = 0; c < 3; c++) rgb[c] *= 0.88;
    return true;
  }
}

// A field of one axis, as a curve.
class Curve extends Slice {
  constructor(model) {
    super(model, [0, 0]);
  }

  grid(width) {
    const step = this.model.axes[0].length / width / this.zoom;
    const picks = [this.channel, this.channel, this.channel, -1];
    return { start: [this.centre[0] + (step * (1 - width)) / 2], across: [step], down: [0], picks };
  }

  plot(gpu, context, grid, width, height) {
    const fine = 8, { length } = this.model.axes[0], step = grid.across[0] / fine;  // against aliasing
    const floats = gpu.evaluate({ ...grid, across: [step], down: [step * width] }, width, fine);
    context.beginPath();
    for (let i = 0; i < fine * width; i++) {
      const position = grid.start[0] + i * step, share = this.share(floats[4 * i], this.channel);
      if (position < 0 || position > length) continue;
      if (this.tiles && i && floats[4 * i + 3] !== floats[4 * i - 1]) context.fillRect(i / fine, 0, 1, height);
      context.lineTo(i / fine, height * (0.92 - 0.84 * share));
    }
    context.stroke();
  }
}

// The zero set of a distance, seen from afar.
class Surface {
  constructor(model) {
    this.model = model;
    this.lengths = model.axes.map(({ length }) => length);
    this.reset();
  }

  reset() {
    Object.assign(this, { zoom: 1, yaw: 0.42, pitch: 0.27, centre: this.lengths.map((x) => x / 2) });
  }

  grid(width, height) {
    const { sin, cos } = Math, { yaw, pitch } = this;
    const step = Math.max(...this.lengths) / Math.min(width, height) / this.zoom;
    const across = [cos(yaw), 0, -sin(yaw)].map((x) => step * x);
    const down = [sin(yaw) * sin(pitch), -cos(pitch), cos(yaw) * sin(pitch)].map((x) => step * x);
    const ahead = [-sin(yaw) * cos(pitch), -sin(pitch), -cos(yaw) * cos(pitch)];
    const start = added(added(this.centre, across, (1 - width) / 2), down, (1 - height) / 2);
    return { start, across, down, ahead };
  }

  drag(dx, dy, width, height, isPan) {
    if (isPan) {
      const { across, down } = this.grid(width, height);
      this.centre = added(added(this.centre, across, -dx), down, -dy).map((x, k) => clamp(x, 0, this.lengths[k]));
    } else {
      this.yaw -= (4 * dx) / Math.min(width, height);
      this.pitch += (4 * dy) / Math.min(width, height);
    }
  }

  magnify(factor, x, y, width, height) {
    factor = clamp(this.zoom * factor, 0.25, 1000) / this.zoom;
    this.zoom *= factor;
    this.drag((1 - factor) * (x - width / 2), (1 - factor) * (y - height / 2), width, height, true);
  }

  position(gpu, grid, x, y) {
    const start = added(added(grid.start, grid.across, x), grid.down, y);
    const [depth] = gpu.evaluate({ ...grid, start }, 1, 1);
    return Number.isNaN(depth) ? null : added(start, grid.ahead, depth);
  }

  shade(floats, at, grid, x, y, rgb) {
    if (Number.isNaN(floats[at])) return false;
    const right = floats[at + 1], lower = floats[at + 2];
    const facing = Math.sqrt(Math.max(0, 1 - right * right - lower * lower));
    const light = 0.2 + 0.25 * facing + 0.6 * Math.max(0, 0.7 * facing - 0.45 * right - 0.55 * lower);
    [rgb[0], rgb[1], rgb[2]] = [219 * light, 199 * light, 173 * light];
    return true;
  }
}
