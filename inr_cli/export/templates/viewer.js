// The page: its controls, and drawing in pieces so small that it stays responsive on any GPU.

const MOMENT = 50;  // milliseconds of work between two looks at the user's input
const find = (selector) => document.querySelector(selector);

function element(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function fail(error) {
  const shown = find("img") ? ", so this is a still picture." : ", so the field cannot be shown.";
  Object.assign(find("#problem"), { hidden: false, textContent: error.message + shown });
  for (const selector of ["canvas", "footer", "#controls"]) find(selector).hidden = true;
  find("img")?.removeAttribute("hidden");
}

class Viewer {
  constructor(model, weights) {
    this.model = model;
    this.gpu = new Gpu(model, weights, () => fail(new Error("The GPU was reset")));
    this.canvas = find("canvas");
    this.context = this.canvas.getContext("2d");
    this.turn = 0;  // of drawing; a newer one ends the one under way
    this.views = this.allViews();
    this.addControls();
    this.listen();
    for (const selector of ["canvas", "footer"]) find(selector).hidden = false;
    for (const selector of ["img", "#problem"]) find(selector)?.setAttribute("hidden", "");
    this.show(Object.keys(this.views)[0]);
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
  }

  allViews() {
    const { model } = this, { order, axes } = model;
    if (axes.length === 1) return { curve: new Curve(model) };
    const views = model.distance ? { surface: new Surface(model) } : {};
    order.forEach((first, k) => {
      for (const second of order.slice(k + 1)) {
        views[`${axes[first].name}, ${axes[second].name}`] = new Slice(model, [first, second]);
      }
    });
    return views;
  }

  addControls() {
    const { model } = this, controls = find("#controls");
    const choice = (id, names, onChange) => {
      if (names.length < 2) return;
      const select = element(element(controls, "label", { textContent: id }), "select", { id });
      for (const name of names) element(select, "option", { textContent: name });
      select.onchange = () => onChange(select.selectedIndex);
    };
    const names = Object.keys(this.views);
    choice("view", names, (k) => this.show(names[k]));
    choice("show", model.colour ? [] : model.channels.map(({ name }) => name), (k) => this.set({ channel: k }));
    if (model.tiled) {
      const label = element(controls, "label");
      element(label, "input", { type: "checkbox", id: "tiles", onchange: (e) => this.set({ tiles: e.target.checked }) });
      label.append("tiles");
    }
    element(controls, "button", { textContent: "reset", onclick: () => (this.view.reset(), this.redraw()) });
  }

  set(properties) {
    for (const view of Object.values(this.views)) Object.assign(view, properties);
    this.redraw();
  }

  show(name) {
    const view = (this.view = this.views[name]), { axes, downwards } = this.model;
    for (const old of document.querySelectorAll("footer label")) old.remove();
    axes.forEach(({ name, length, origin, spacing }, k) => {
      if (!view.shown || view.shown.includes(k)) return;
      const label = element(find("footer"), "label", { textContent: name });
      const inset = downwards ? 0.5 : 0, step = downwards ? 0.125 : length / 1000;
      const slider = element(label, "input", { type: "range", min: inset, max: length - inset, step });
      const output = element(label, "output");
      const describe = () => (output.value = written(origin + spacing * view.centre[k], spacing * step));
      slider.value = view.centre[k];
      slider.oninput = () => ((view.centre[k] = slider.valueAsNumber), describe(), this.redraw());
      describe();
    });
    this.pixelsAMoment = 1000;
    find("#readout").value = `Drag to ${view.shown ? "move" : "turn, or with Shift to move"}. Scroll or pinch to zoom.`;
    this.redraw();
  }

  listen() {
    const { canvas } = this, held = new Map();
    const place = (e) => [(e.offsetX * canvas.width) / canvas.clientWidth, (e.offsetY * canvas.height) / canvas.clientHeight];
    canvas.onpointerdown = (e) => {
      canvas.setPointerCapture(e.pointerId);
      held.set(e.pointerId, place(e));
      this.describe(...place(e));
    };
    canvas.onpointerup = canvas.onpointercancel = (e) => held.delete(e.pointerId);
    canvas.onpointermove = (e) => {
      const now = place(e), before = held.get(e.pointerId), size = [canvas.width, canvas.height];
      if (!before) return this.describe(...now);
      held.set(e.pointerId, now);
      const other = [...held].find(([id]) => id !== e.pointerId)?.[1];
      const apart = (point) => Math.hypot(...added(point, other, -1)) + 1;
      if (other) this.view.magnify(apart(now) / apart(before), ...other, ...size);
      else this.view.drag(...added(now, before, -1), ...size, e.shiftKey);
      this.redraw();
    };
    canvas.addEventListener("wheel", (e) => {
      e.preventDefault();
      const factor = Math.exp(-e.deltaY * (e.deltaMode ? 0.05 : 0.002));
      this.view.magnify(factor, ...place(e), canvas.width, canvas.height);
      this.redraw();
    }, { passive: false });
  }

  // The coordinates and the values under the pointer.
  describe(x, y) {
    const { axes, channels, unit } = this.model, grid = this.view.grid(this.canvas.width, this.canvas.height);
    const position = this.view.position(this.gpu, grid, x - 0.5, y - 0.5);
    const pixel = Math.max(...[...grid.across, ...grid.down].map(Math.abs));
    const place = (position || []).map((p, k) => {
      const { name, origin, spacing, length } = axes[k];
      const step = this.view.shown ? Math.abs(grid.across[k] + grid.down[k]) || length / 1000 : pixel;
      return `${name} = ${written(origin + spacing * p, spacing * step)}`;
    });
    const values = (position && !grid.ahead ? this.gpu.values(position) : []).map((value, c) => {
      const { name, span } = channels[c], text = `${written(value, 1e-4 * (span[1] - span[0]))} ${unit}`;
      return `${name} = ${Number.isNaN(value) ? "none" : text.trim()}`;
    });
    find("#readout").value = [...place, ...values].join(";  ");
  }

  redraw() {
    const turn = ++this.turn;
    this.canvas.ariaBusy = "true";
    requestAnimationFrame(() => turn === this.turn && this.draw(turn).catch(fail));
  }

  // First as coarsely as one moment allows, and then strip by strip. `frame` has what is shown.
  async draw(turn) {
    const { canvas, context, view } = this, { clientWidth, clientHeight } = canvas;
    const density = Math.min(devicePixelRatio, view.shown ? 2 : 1.5, Gpu.SIDE / Math.max(clientWidth, clientHeight));
    const [width, height] = [clientWidth, clientHeight].map((x) => Math.max(1, Math.floor(x * density)));
    Object.assign(canvas, { width, height });
    const grid = view.grid(width, height);
    if (view.plot) {
      Object.assign(context, { strokeStyle: "#2166ac", fillStyle: "#e6781e", lineWidth: density, lineJoin: "round" });
      view.plot(this.gpu, context, grid, width, height);
    } else {
      const stride = Math.ceil(Math.sqrt((width * height) / this.pixelsAMoment));
      if (stride > 1) this.preview(grid, stride);
      this.frame = { ...grid, width, height, floats: new Float32Array(4 * width * height) };
      for (let top = 0; top < height; ) {
        if (stride > 1) await new Promise((resume) => setTimeout(resume, top ? 0 : MOMENT));
        if (turn !== this.turn) return;
        const rows = clamp(Math.floor(this.pixelsAMoment / width), 4, height - top);
        const { floats, image } = this.painted({ ...grid, start: added(grid.start, grid.down, top) }, width, rows, top > 0);
        this.frame.floats.set(floats, 4 * width * top);
        context.putImageData(image, 0, top);
        top += rows;
      }
    }
    canvas.ariaBusy = "false";
  }

  preview(grid, stride) {
    const start = added(added(grid.start, grid.across, (stride - 1) / 2), grid.down, (stride - 1) / 2);
    const [across, down] = [grid.across, grid.down].map((steps) => steps.map((x) => stride * x));
    const [width, height] = [this.canvas.width, this.canvas.height].map((x) => Math.ceil(x / stride));
    const small = Object.assign(document.createElement("canvas"), { width, height });
    small.getContext("2d").putImageData(this.painted({ ...grid, start, across, down }, width, height).image, 0, 0);
    this.context.drawImage(small, 0, 0, stride * width, stride * height);
  }

  // `isBelow`: it lies under the last one, whose tiles then go on.
  painted(grid, width, height, isBelow) {
    const began = performance.now(), { view } = this, rgb = [0, 0, 0];
    const floats = this.gpu.evaluate(grid, width, height), image = new ImageData(width, height), { data } = image;
    const above = isBelow ? this.lastRow : floats;
    for (let y = 0, at = 0; y < height; y++) {
      for (let x = 0; x < width; x++, at += 4) {
        if (!view.shade(floats, at, grid, x, y, rgb)) continue;
        const tile = floats[at + 3], upper = y ? floats[at + 3 - 4 * width] : above[at + 3];
        const isEdge = view.tiles && (Math.abs(tile - upper) > 0 || (x && Math.abs(tile - floats[at - 1]) > 0));
        data.set(isEdge ? [230, 120, 30] : rgb, at);
        data[at + 3] = 255;
      }
    }
    this.lastRow = floats.subarray(-4 * width);
    const affordable = (width * height * MOMENT) / Math.max(performance.now() - began, 1);
    this.pixelsAMoment = clamp(affordable, Math.max(500, this.pixelsAMoment / 4), 2 * this.pixelsAMoment);
    return { floats, image };
  }
}

(async () => {
  const model = JSON.parse(find("#model").textContent);
  window.viewer = new Viewer(model, await unpacked(find("#weights").textContent, model.texture));
})().catch(fail);
