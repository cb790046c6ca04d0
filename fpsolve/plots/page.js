const data = JSON.parse(document.getElementById("data").textContent);
const [slider, play, clock] = ["slider", "play", "time"].map((id) => document.getElementById(id));
const palette = new Uint32Array(Uint8Array.from(data.palette).buffer);
const last = data.frames.length - 1;

// Arrays come as the steps between their entries, deflated, in base 64.
async function unpack(text, Type) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const values = new Type(await new Response(stream).arrayBuffer());
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
  return values;
}

async function prepare(figure, number) {
  const canvas = figure.querySelector("canvas");
  if (!canvas) return { figure };
  [canvas.width, canvas.height] = data.views[number].size;
  const { places, light } = data.views[number];
  return { figure, canvas, places: await unpack(places, Int32Array), light: light && (await unpack(light, Uint8Array)) };
}

// Each pixel has the place of its shade, counted from 1, or 0 outside the domain. On a surface the light dims it.
function paint({ canvas, places, light }, shades) {
  const image = new ImageData(canvas.width, canvas.height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) if (places[i]) pixels[i] = palette[shades[places[i] - 1]];
  for (let i = 0; light && i < pixels.length; i++) {
    for (let channel = 0; places[i] && channel < 3; channel++) image.data[4 * i + channel] *= light[places[i] - 1] / 255;
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

const views = await Promise.all([...document.querySelectorAll(".view")].map(prepare));
const chosen = () => slider?.valueAsNumber ?? 0;

async function show() {
  const frame = chosen();
  const pictures = data.frames[frame];
  const shades = await Promise.all(pictures.map((picture) => picture.shades && unpack(picture.shades, Uint8Array)));
  if (frame !== chosen()) return; // the slider has moved on
  views.forEach((view, number) => {
    if (view.canvas) paint(view, shades[number]);
    view.figure.querySelector(".peak").textContent = pictures[number].peak;
    view.figure.querySelector(".magnified span").textContent = pictures[number].factor;
    view.figure.querySelector(".magnified").hidden = pictures[number].factor === "1";
    for (const path of view.figure.querySelectorAll("path")) {
      path.setAttribute("d", pictures[number].paths[path.classList[0]] ?? "");
    }
  });
  document.querySelectorAll(".cursor").forEach((cursor, number) => {
    cursor.style.left = `${data.cursors[number][frame]}%`;
  });
  if (slider) {
    clock.textContent = `t = ${data.times[frame]}`;
    slider.setAttribute("aria-valuetext", clock.textContent);
  }
}

function moveTo(frame) {
  slider.value = frame;
  return show();
}

let timer = null;

function pause() {
  clearInterval(timer);
  timer = null;
  play.textContent = "Play";
}

function start() {
  if (chosen() === last) moveTo(0);
  const perSecond = Math.min(Math.max(last / 5, 2), 20);
  timer = setInterval(() => (chosen() < last ? moveTo(chosen() + 1) : pause()), 1000 / perSecond);
  play.textContent = "Pause";
}

if (last > 0) {
  play.addEventListener("click", () => (timer ? pause() : start()));
  slider.addEventListener("input", () => {
    pause();
    show();
  });
  // The slider has keys of its own once it has the focus. The arrows work before that too.
  document.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step || event.target === slider || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    pause();
    moveTo(chosen() + step);
  });
}

// A browser may keep the clipboard from a page. The case is then left selected, for the reader to copy.
const copy = document.getElementById("copy");
copy.addEventListener("click", async () => {
  const text = document.querySelector("#case pre");
  try {
    await navigator.clipboard.writeText(text.textContent);
    copy.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(text);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (copy.textContent = "Copy"), 2000);
});

await show();
document.body.classList.add("ready");
