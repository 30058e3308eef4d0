"""The shader and the page. Those that need Chromium are skipped without it, unless
INRFIT_TEST_BROWSER is set, as in .ci/run."""

import io
import os
import shutil
import subprocess
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import inr_cli
from inr_cli.runs.export import probes

FIXTURES = Path(__file__).parent / "fixtures"
SAVED = {
    "unequal widths": "v2/unequal-tiles.safetensors",
    "two levels": "v2/two-levels.safetensors",
    "highlights": "v3/highlights.safetensors",
    "volume": "v3/placed-volume.safetensors",
    "sound": "v1/audio",
    "ct": "v1/ct",
    "map": "v4/date-line.safetensors",
    "pde with a hole": "v4/pde-hole.safetensors",
    "pde with a jump": "v4/pde-jump.safetensors",
    "shape": "v4/open-scan.safetensors",
}
SINGLE = {"single": True, "params": 500}
FITTED = {
    **{name: {"model": name} for name in ("lrnn", "siren", "spder", "hermite")},
    **{
        f"single {name}": {"model": name} | SINGLE for name in ("lrnn", "siren", "spder", "hermite")
    },
    "lrnn in full": SINGLE | {"model.affine": True, "model.units": 2, "model.factors": "3,2"},
}
FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-background-networking",
    "--disable-component-update",
]
MAIN = """
uniform highp sampler2D points;
out uvec4 result;
void main() {{
    vec4 p = texelFetch(points, ivec2(gl_FragCoord.xy), 0), y = vec4(0.0);
    y.{} = field(p.{});
    result = floatBitsToUint(y);
}}
"""
RUN_SHADER = """([source, points, weights, width]) => {
  const gl = document.createElement("canvas").getContext("webgl2"), count = points.length / 4;
  const program = gl.createProgram();
  const corner = "4 * (gl_VertexID & 1) - 1, 2 * (gl_VertexID & 2) - 1";
  const vertex = `#version 300 es\\nvoid main() { gl_Position = vec4(${corner}, 0, 1); }`;
  for (const [type, text] of [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, source]]) {
    const shader = gl.createShader(type);
    gl.shaderSource(shader, text), gl.compileShader(shader), gl.attachShader(program, shader);
  }
  gl.linkProgram(program), gl.useProgram(program);
  const file = Uint8Array.from(atob(weights), (letter) => letter.charCodeAt(0));
  const textures = [["points", Float32Array.from(points), count]];
  if (weights) textures.push(["field_weights", new Float32Array(file.buffer), width]);
  textures.forEach(([name, data, wide], unit) => {
    gl.activeTexture(gl.TEXTURE0 + unit), gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER])
      gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    const high = data.length / 4 / wide;
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, wide, high, 0, gl.RGBA, gl.FLOAT, data);
    gl.uniform1i(gl.getUniformLocation(program, name), unit);
  });
  const target = gl.createRenderbuffer(), bits = new Uint32Array(4 * count);
  gl.bindRenderbuffer(gl.RENDERBUFFER, target);
  gl.renderbufferStorage(gl.RENDERBUFFER, gl.RGBA32UI, count, 1);
  gl.bindFramebuffer(gl.FRAMEBUFFER, gl.createFramebuffer());
  gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.RENDERBUFFER, target);
  gl.viewport(0, 0, count, 1), gl.drawArrays(gl.TRIANGLES, 0, 3);
  gl.readPixels(0, 0, count, 1, gl.RGBA_INTEGER, gl.UNSIGNED_INT, bits);
  gl.getExtension("WEBGL_lose_context").loseContext();
  return [...bits];
}"""
FRAME = """() => {
  const { floats, ...grid } = viewer.frame, { channels } = viewer.model;
  return { ...grid, channels, bits: [...new Uint32Array(floats.buffer)].join(" ") };
}"""


def program(*names):
    path = next(filter(None, map(shutil.which, names)), None)
    if not path and not os.environ.get("INRFIT_TEST_BROWSER"):
        pytest.skip(f"needs {names[0]}")
    assert path, f"{names[0]} is not installed"
    return path


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield (opened := playwright.chromium.launch(executable_path=path, args=FLAGS))
        opened.close()


@pytest.fixture(scope="module")
def window(browser):
    return browser.new_page(viewport={"width": 200, "height": 260})


@pytest.fixture
def tab(window):
    errors = []

    def listen(message):
        errors.extend([message.text] * (message.type == "error"))

    def raised(error):
        errors.append(error)

    window.on("console", listen)
    window.on("pageerror", raised)
    yield window
    window.remove_listener("console", listen)
    window.remove_listener("pageerror", raised)
    assert not errors


def source_of(case, samples):
    if case in SAVED:
        return FIXTURES / SAVED[case]
    options = {"max_side": 24, "params": 3000, "steps": 3} | FITTED[case]
    return inr_cli.fit(
        "image", samples / "astronaut.png", out="run", figure=False, **options
    ).folder


def settled(tab):
    tab.wait_for_selector("canvas[aria-busy=false]", state="attached")


def opened(inrfit, tab, source):
    done = inrfit("export", source, "--out", "a.html", "--json")
    assert done.report["bytes"] <= 1.5 * done.report["model_bytes"] + 100_000
    tab.goto(Path("a.html").absolute().as_uri())
    settled(tab)
    return inr_cli.load(source)


def frame(tab, model):
    """What the page has drawn: floats [pixels, 4], and each pixel's point."""
    settled(tab)
    drawn = tab.evaluate(FRAME)
    floats = np.array(drawn["bits"].split(), np.uint32).view(np.float32).reshape(-1, 4)
    y, x = np.indices((drawn["height"], drawn["width"])).reshape(2, -1, 1)
    positions = drawn["start"] + x * drawn["across"] + y * drawn["down"]
    if "ahead" in drawn:
        positions = positions + floats[:, :1] * drawn["ahead"]
    along = model.field.coordinates
    inside = (
        (positions > 0) & (positions < [model.field.layout.shape[c.axis] for c in along])
    ).all(1)
    points = [c.origin for c in along] + positions[inside] * [c.spacing for c in along]
    return drawn, floats[inside].astype(float), points, inside


def assert_close(found, wanted):
    """On a hole's very edge, float32 may take the other side."""
    both = np.isfinite(found).all(1) & np.isfinite(wanted).all(1)
    assert np.mean(np.isnan(found) != np.isnan(wanted)) < 0.002 and both.mean() > 0.3
    assert (np.abs(found - wanted)[both] <= 1e-3 * np.ptp(wanted[both], axis=0)).all()


def assert_shows_the_model(tab, model):
    drawn, floats, points, _ = frame(tab, model)
    picks = drawn["picks"][:3]
    offset, scale = ([drawn["channels"][c][key] for c in picks] for key in ("offset", "scale"))
    assert_close(offset + floats[:, :3] * scale, model.at(points)[:, picks])
    return points


@pytest.mark.parametrize("case", [*SAVED, *FITTED])
def test_the_page_and_the_shader_agree_with_at(inrfit, tab, samples, case):
    model = opened(inrfit, tab, source := source_of(case, samples))
    points = probes(model, True, 500).astype(np.float32)
    if case == "shape":
        tab.select_option("#view", "x, z")
    if len(model.coordinates) > 1:
        assert_shows_the_model(tab, model)
    done = inrfit("export", source, "--out", "a.glsl", "--json")
    if case == "highlights":  # a channel varies by 2 around 1e9, which only the page can show
        assert done.code == 1 and "float32" in done.err and not Path("a.glsl").exists()
        return
    weights = done.report.get("weights")
    assert weights is None or not case.startswith("single")
    swizzles = ("xyzw"[:count] for count in (model.field.channels, points.shape[1]))
    head = "#version 300 es\nuniform highp vec3 iResolution;\nuniform highp float iTime;\n"
    Path("a.frag").write_text(text := head + Path("a.glsl").read_text() + MAIN.format(*swizzles))
    checked = subprocess.run([program("glslangValidator"), "-l", "a.frag"], capture_output=True)
    assert checked.returncode == 0, checked.stdout
    texture = b64encode(Path(weights["file"]).read_bytes()).decode() if weights else ""
    padded = np.pad(
        points - [360, 0] if case == "map" else points, [(0, 0), (0, 4 - points.shape[1])]
    )
    bits = tab.evaluate(
        RUN_SHADER, [text, padded.ravel().tolist(), texture, weights and weights["width"]]
    )
    found = np.array(bits, np.uint32).view(np.float32).reshape(-1, 4)[:, : model.field.channels]
    assert_close(found, model.at(points))


def drag(tab, dx, dy):
    box = tab.locator("canvas").bounding_box()
    tab.mouse.move(x := box["x"] + box["width"] / 2, y := box["y"] + box["height"] / 2)
    tab.mouse.down()
    tab.mouse.move(x + dx, y + dy)
    tab.mouse.up()


def test_zooming_dragging_and_a_slider(inrfit, tab):
    model = opened(inrfit, tab, FIXTURES / SAVED["volume"])
    whole = assert_shows_the_model(tab, model)
    drag(tab, 0, 0)
    tab.mouse.wheel(0, -700)
    tab.wait_for_timeout(100)
    near = assert_shows_the_model(tab, model)
    assert 0 < np.ptp(near, axis=0)[1] < 0.5 * np.ptp(whole, axis=0)[1]
    drag(tab, 20, 0)
    moved = assert_shows_the_model(tab, model)
    assert moved[:, 2].mean() < near[:, 2].mean()
    tab.locator("input[type=range]").fill("1.25")
    assert (assert_shows_the_model(tab, model)[:, 0] == 0.75).all()
    drag(tab, 0, 0)
    *point, value = (float(part.split()[2]) for part in tab.inner_text("#readout").split(";"))
    assert value == pytest.approx(model.at([point])[0, 0], abs=0.04)


def test_the_canvas_has_the_pictures_colours_and_can_show_the_tiles(inrfit, tab, samples):
    model = opened(inrfit, tab, source_of("siren", samples))
    *_, points, inside = frame(tab, model)

    def pixels():
        settled(tab)
        address = tab.evaluate("viewer.canvas.toDataURL()")
        picture = Image.open(io.BytesIO(b64decode(address.partition(",")[2])))
        return np.asarray(picture)[..., :3].reshape(-1, 3)[inside]

    plain = pixels()
    assert np.abs(plain - 255 * model.at(points)).max() < 1
    tab.check("#tiles")
    assert 0.005 < (pixels() != plain).any(1).mean() < 0.2


def test_a_shape_is_marched_to_its_surface_and_turns(inrfit, tab):
    model, seen = opened(inrfit, tab, FIXTURES / SAVED["shape"]), []
    for _ in range(2):
        drawn, _, points, _ = frame(tab, model)
        assert len(points) > 500
        assert np.quantile(np.abs(model.at(points)), 0.99) < 1e-3 * model.signal.radius
        seen.append(drawn["ahead"])
        drag(tab, 30, 10)
    assert np.dot(*seen) < 0.9


def test_without_webgl_it_shows_a_picture_and_says_why_and_text_stays_text(inrfit, browser):
    name = "</script><i id=broke>*/ \\"
    rows = np.random.default_rng(0).random((30, 1))
    np.savetxt("t.csv", np.c_[rows, rows**2], delimiter=",", header=f"x,{name}", comments="")
    inrfit("points", "t.csv", "--params", 100, "--out", "run", "--no-figure")
    inrfit("export", "run", "--out", "a.html")
    page = browser.new_page()
    page.goto(address := Path("a.html").absolute().as_uri())
    settled(page)
    page.hover("canvas")
    assert name in page.inner_text("#readout") and not page.query_selector("#broke")
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    page.goto(address)
    page.wait_for_selector("#problem:has-text('no WebGL 2')")
    assert page.is_visible("img") and page.evaluate("document.images[0].naturalWidth") > 100
    page.close()


def test_the_report_holds_a_small_model_and_links_to_a_large_one(
    inrfit, samples, monkeypatch, no_figures
):
    command = ("image", samples / "cameraman.png", "--max-side", 16, "--json", "--out")
    assert "live.html" not in inrfit(*command, "small").report["files"]
    assert "field_weights" in Path("small/report.html").read_text(encoding="utf-8")
    monkeypatch.setattr("inr_cli.runs.report._MOST_HELD", 100)
    assert "live.html" in inrfit(*command, "large").report["files"]
    assert 'href="live.html"' in Path("large/report.html").read_text(encoding="utf-8")


def test_a_model_without_a_shader_is_refused_by_name(inrfit, samples):
    options = {"max_side": 12, "steps": 1, "model": "wire", "figure": False}
    inr_cli.fit("image", samples / "cameraman.png", out="run", **options)
    for name in ("a.glsl", "a.html"):
        done = inrfit("export", "run", "--out", name)
        assert done.code == 2 and "wire has no shader" in done.err and not Path(name).exists()


def test_only_a_shaders_own_weights_are_replaced(inrfit):
    command = ("export", FIXTURES / SAVED["two levels"], "--out")
    assert inrfit(*command, "a.glsl").code == inrfit(*command, "a.glsl").code == 0
    Path("b.glsl.bin").write_text("mine")
    assert inrfit(*command, "b.glsl").code == 2 and Path("b.glsl.bin").read_text() == "mine"
