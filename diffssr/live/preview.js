"use strict";

const $ = (id) => document.getElementById(id);
const panes = $("panes"), canvases = [...panes.querySelectorAll("canvas")], dividers = panes.querySelectorAll(".divider");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const STATES = {
  starting: ["Starting", "busy"], building: ["Building the engine", "busy"], live: ["Live", "good"],
  lost: ["Camera lost", "bad"], ended: ["Ended", ""], failed: ["Failed", "bad"],
  stalled: ["Stalled", "busy"], paused: ["Paused", "busy"], offline: ["No connection", "bad"],
};
const VERDICTS = {
  "ok": ["Rig OK", "good"], "rows apart": ["Rows apart", "bad"], "swapped": ["Eyes swapped", "bad"],
  "too little texture": ["Rig unchecked", "busy"],
};
const HINTS = {
  pair: "Scroll or pinch to zoom, and drag to pan.",
  anaglyph: "With a good rig the red and cyan fringes lie only sideways, and are widest on near things.",
  disparity: "Black has no match along its row. A good rig gives smooth surfaces; a bad one gives black and specks.",
};
const POLL_MS = 250, SILENCE_MS = 3000, GIVE_UP_MS = 5000, LATE_S = 2, PICTURE_MS = 70, MOST_ZOOM = 32, HALF_BELOW = 0.56;

// `zoom` is 1 when the picture fits; (x, y) is the point in the middle of each pane, in shares of the picture.
const settings = { mode: "pair", guides: false, split: 50, zoom: 1, x: 0.5, y: 0.5 };
try {
  Object.assign(settings, JSON.parse(localStorage.getItem("diffssr")));
} catch {} // storage is switched off

let status = null, heardAt = performance.now(), connected = true;
let run = null, endedAt = null; // a restarted program is another run
let downloads = new AbortController(), saving = false;
let shown = null; // the sheet holds our pair, above the bicubic one unless the stream is raw
let paused = false, newestRequest = 0, waitingSince = null, lastWait = 0;

// The status

function write(id, text) {
  const element = $(id);
  if (element.dataset.text === text) return; // or a screen reader would say it again
  element.dataset.text = text;
  element.replaceChildren(...text.split(/(`[^`]+`|(?<!\S)--[a-z-]+)/).map((part, i) =>
    i % 2 ? Object.assign(document.createElement("code"), { textContent: part.replaceAll("`", "") }) : part));
}

function notify(id, text, tone) {
  write(id, text);
  $(id).hidden = !text;
  $(id).dataset.tone = tone;
}

const isOver = () => ["ended", "failed"].includes(status?.state);

function currentState() {
  if (isOver()) return [status.state, status.detail];
  if (!connected || performance.now() - heardAt > SILENCE_MS) {
    return ["offline", "The stream does not answer: it was killed, or the network is down. This page keeps trying."];
  }
  return [status?.stalled_by ? "stalled" : status?.state ?? "starting", status?.detail ?? ""];
}

function showStatus() {
  const [state, detail] = currentState(), running = state === "live";
  const [name, tone] = running && paused ? STATES.paused : running && !status.live ? ["Playing", "good"] : STATES[state];
  notify("state", name, tone);
  notify("detail", detail, tone);
  document.title = `${name} · diffssr`;
  write("rate", running && status.fps ? `${status.fps.toFixed(1)} fps` : endedAt ? `at ${endedAt.toLocaleTimeString()}` : "");

  // Over a slow link every picture takes long, and dimming them all would leave nothing to judge.
  const patience = clamp(2 * lastWait, 1000 * LATE_S, 4000 * LATE_S);
  const late = waitingSince !== null && performance.now() - waitingSince > patience;
  const stale = Boolean(shown) && !paused && (!running || late);
  const counting = ["lost", "stalled"].includes(state) && status.age_s !== null;
  const why = running ? "Waiting for a picture" : counting ? `${name} · ${status.age_s.toFixed(0)} s old` : name;
  panes.classList.toggle("stale", stale);
  notify("overlay", stale || !shown ? why : "", "");
  $("pause").disabled = !shown;
  // A lossless picture that the page already holds needs no server.
  $("save").disabled = saving || !(shown?.still || (shown && !isOver() && state !== "offline"));
  write("save", saving ? "Saving…" : "Save still");
  if (status) showFacts(status, state);
}

function showFacts(s, state) {
  const [label, tone] = VERDICTS[s.rig?.state] ?? ["", ""];
  const wrong = tone === "bad", current = state === "live";
  notify("rig", wrong || current ? label : "", tone);
  $("verdict").hidden = !(wrong || (current && tone === "busy"));
  $("verdict").dataset.tone = tone;
  const figure = (value, unit) => (value == null ? null : `${value.toFixed(value < 100 ? 1 : 0)} ${unit}`);
  const sizes = [s.input_size, s.framed_size, s.output_size].map((size) => size?.join("×"));
  const simulated = s.backend === "onnxruntime-cpu" && s.precision !== "fp32";
  const precision = s.precision && `${s.precision.toUpperCase()}${simulated ? ", computed in FP32" : ""}`;
  const texts = {
    "cause": s.rig?.cause, "remedy": s.rig?.remedy, "source": s.source, "rig-name": s.rig_name ?? (s.source && "none"),
    "row-error": figure(s.rig?.row_error, "px"), "skew": figure(s.skew_ms, "ms"),
    "model": s.model ?? (s.output_size && "none: raw pairs"), "backend": s.backend, "precision": precision,
    "sizes": sizes.filter((size, i) => size && size !== sizes[i - 1]).join(" → ") || null,
    "frames": s.frames, "dropped": s.dropped, "unpaired": s.unpaired, "reconnects": s.reconnects,
  };
  const times = current ? { ...s.stage_ms, latency: s.latency_ms } : {};
  for (const stage of ["capture", "model", "output", "latency"]) {
    texts[`${stage}-ms`] = figure(times[stage], "ms");
    $(`${stage}-ms`).style.setProperty("--share", `${100 * times[stage] / Math.max(...Object.values(times)) || 0}%`);
  }
  for (const [id, text] of Object.entries(texts)) write(id, String(text ?? "–"));
}

// This runs in a worker, because a browser slows the timers of a hidden page, which would then miss the end. Each request
// is short, because a browser has only six connections to a host for all its tabs.
async function poll(url, everyMs, giveUpMs) {
  for (;;) {
    try {
      const answer = await fetch(url, { signal: AbortSignal.timeout(giveUpMs) });
      postMessage({ run: answer.headers.get("X-Run"), status: await answer.json() });
    } catch {
      postMessage(null);
    }
    await new Promise((resolve) => setTimeout(resolve, everyMs));
  }
}

function hear({ data }) {
  connected = Boolean(data);
  if (!data || data.run !== run) {
    downloads.abort(); // their connections may be half open
    downloads = new AbortController();
  }
  if (!data) return showStatus();
  status = data.status;
  heardAt = performance.now();
  if (data.run !== run) beginRun(data.run);
  if (isOver()) endedAt ??= new Date();
  showStatus();
}

// Nothing of the last run may show under this one's state and verdict.
function beginRun(name) {
  run = name;
  endedAt = null;
  show(null);
  notify("problem", "", "");
  pause(false);
}

const polled = new URL(`status.json?viewer=${Math.random()}`, location);
const program = `(${poll})(...${JSON.stringify([polled, POLL_MS, GIVE_UP_MS])})`;
new Worker(URL.createObjectURL(new Blob([program], { type: "text/javascript" }))).onmessage = hear;
setInterval(showStatus, 500);

// The pictures

async function download(url) {
  const attempt = new AbortController(), giveUp = () => attempt.abort();
  const timer = setTimeout(giveUp, 4 * GIVE_UP_MS), { signal } = downloads;
  signal.addEventListener("abort", giveUp);
  try {
    return await decode(await fetch(url, { signal: attempt.signal }));
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", giveUp);
  }
}

async function decode(answer) {
  if (answer.headers.get("X-Run") !== run) throw new Error("The picture is of another run.");
  if (answer.status === 204) return null;
  if (!answer.ok) throw new Error(answer.statusText);
  const blob = await answer.blob();
  const image = await createImageBitmap(blob, { colorSpaceConversion: "none" });
  return { blob, image, number: (name) => Number(answer.headers.get(`X-${name}`)) };
}

async function load(still) {
  const request = ++newestRequest, disparity = still || settings.mode === "disparity";
  // A pane that shows about half the pixels is sent only those, which costs the device a third.
  const half = !still && Boolean(shown) && settings.zoom * fitScale() * devicePixelRatio < HALF_BELOW;
  const whole = shown && !shown.still && shown.half === half && (shown.disparity || !disparity);
  const sheet = await download(still ? "still.png" : `frame.jpg?unless=${whole ? shown.sequence : ""}${half ? "&half=1" : ""}`);
  if (!sheet) return;
  const map = disparity ? await download(`disparity.png${still ? "?still=1" : ""}`) : null;
  if (request !== newestRequest) return;
  show({
    sheet: sheet.image, sequence: sheet.number("Sequence"), still: still ? sheet.blob : null, half, fullWidth: sheet.number("Width"),
    width: sheet.image.width / 2, height: sheet.image.height / sheet.number("Rows"), compares: sheet.number("Rows") > 1,
    disparity: map?.image, matched: map?.number("Matched"),
  });
}

function show(picture) {
  shown?.sheet.close();
  shown?.disparity?.close();
  shown = picture;
  draw();
}

async function follow() {
  if (!paused && !document.hidden && connected && status?.frames) {
    waitingSince ??= performance.now();
    const arrived = () => ([lastWait, waitingSince] = [performance.now() - waitingSince, null]);
    await load(false).then(arrived, () => {}); // a failure shows as a late picture
  } else {
    waitingSince = null;
  }
  setTimeout(follow, PICTURE_MS);
}

async function pause(wanted) {
  paused = wanted;
  newestRequest++;
  draw();
  if (paused && connected) await load(true).catch(() => {}); // the JPEG then stays, and is named as one
}

async function save() {
  const wasPaused = paused;
  saving = true;
  if (!paused || !shown.still) await pause(true);
  saving = false;
  notify("problem", shown?.still ? "" : "Nothing was saved: the stream did not send the lossless picture.", "bad");
  if (!shown?.still) {
    paused &&= wasPaused;
    return draw();
  }
  showStatus();
  const href = URL.createObjectURL(shown.still);
  Object.assign(document.createElement("a"), { href, download: `diffssr-${shown.sequence}.png` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// Drawing. A canvas has one pixel for each of the screen's, so that the browser smooths nothing.

const fitScale = () => canvases[0].clientWidth / shown.fullWidth;

function paint(canvas, eye) {
  const box = canvas.getBoundingClientRect(), pen = canvas.getContext("2d");
  const [across, down] = [box.width, box.height].map((side) => Math.round(side * devicePixelRatio));
  Object.assign(canvas, { width: across, height: down });
  if (!across || !down || !shown) return;
  const { sheet, width, height } = shown, scale = settings.zoom * across / width;
  const left = Math.round(across / 2 - settings.x * width * scale), top = Math.round(down / 2 - settings.y * height * scale);
  const place = [left, top, width * scale, height * scale];
  const view = (column, row, on = pen) => {
    Object.assign(on, { imageSmoothingEnabled: scale < 0.999 || shown.half, imageSmoothingQuality: "high" });
    on.drawImage(sheet, column * width, row * height, width, height, ...place);
  };

  if (settings.mode === "anaglyph") {
    pen.globalCompositeOperation = "lighter";
    for (const [column, tint] of ["#f00", "#0ff"].entries()) {
      const layer = Object.assign(document.createElement("canvas"), { width: across, height: down }).getContext("2d");
      view(column, 0, layer);
      // In grey, as a red thing would be missing from one eye.
      for (const [blend, colour] of [["saturation", "#000"], ["multiply", tint]]) {
        Object.assign(layer, { globalCompositeOperation: blend, fillStyle: colour }).fillRect(0, 0, across, down);
      }
      pen.drawImage(layer.canvas, 0, 0);
    }
    pen.globalCompositeOperation = "source-over";
  } else if (settings.mode === "disparity" && eye) {
    pen.imageSmoothingEnabled = false;
    if (shown.disparity) pen.drawImage(shown.disparity, ...place);
  } else {
    view(eye, 0);
    if (settings.mode === "pair" && shown.compares) {
      pen.save();
      pen.rect(0, 0, Math.round(across * settings.split / 100), down);
      pen.clip();
      view(eye, 1);
      pen.restore();
    }
  }
  pen.fillStyle = "#3f6c";
  for (let i = 1; settings.guides && i < 10; i++) {
    pen.fillRect(0, Math.round(i * down / 10), across, Math.ceil(devicePixelRatio));
  }
}

function draw() {
  const { mode, split, zoom } = settings, comparing = mode === "pair" && Boolean(shown?.compares);
  const matched = shown?.disparity ? ` · ${Math.round(100 * shown.matched)}% matched` : "";
  const captions = { pair: ["Left", "Right"], anaglyph: ["Left in red, right in cyan", ""], disparity: ["Left", `Disparity${matched}`] };
  panes.dataset.mode = mode;
  panes.style.setProperty("--split", `${split}%`);
  for (const [name, on] of Object.entries({ comparing, zoomed: zoom > 1, empty: !shown })) panes.classList.toggle(name, on);
  document.body.classList.toggle("paused", paused);
  document.querySelector(`[value=${mode}]`).checked = true;
  $("guides").checked = settings.guides;
  for (const divider of dividers) divider.setAttribute("aria-valuenow", Math.round(split));
  canvases.forEach((canvas, eye) => canvas.setAttribute("aria-label", (canvas.nextElementSibling.textContent = captions[mode][eye])));
  write("hint", `${comparing ? "Drag the divider to compare. " : ""}${HINTS[mode]}`);
  write("pause", paused ? "Resume" : "Pause");
  if (shown) {
    panes.style.setProperty("--aspect", `${shown.width} / ${shown.height}`);
  }
  canvases.forEach(paint);
  const quality = paused ? `Paused · ${shown?.still ? "lossless" : "JPEG"}` : "JPEG · pause for lossless pixels";
  write("quality", shown ? quality : "");
  write("fit", zoom > 1 && shown ? `${Math.round(100 * zoom * fitScale())}%` : "Fit");
  $("fit").setAttribute("aria-label", `Zoom: ${$("fit").textContent}. Fit the picture`);
  $("out").disabled = zoom <= 1 || !shown;
  $("in").disabled = !shown;
  showStatus();
}

// The controls

function change(changes) {
  Object.assign(settings, changes);
  const edge = 0.5 / settings.zoom;
  Object.assign(settings, { x: clamp(settings.x, edge, 1 - edge), y: clamp(settings.y, edge, 1 - edge), split: clamp(settings.split, 0, 100) });
  try {
    localStorage.setItem("diffssr", JSON.stringify(settings));
  } catch {}
  draw();
}

// `at` is the point that stays still, from the pane's middle in shares of its size.
function zoomBy(factor, at = [0, 0]) {
  if (!shown) return;
  const zoom = clamp(settings.zoom * factor, 1, Math.max(MOST_ZOOM / fitScale(), 1)), shift = 1 / settings.zoom - 1 / zoom;
  change({ zoom, x: settings.x + at[0] * shift, y: settings.y + at[1] * shift });
}

// To the next power of two, at which every pixel is the same size.
function zoomStep(direction) {
  if (!shown) return;
  const now = Math.log2(settings.zoom * fitScale());
  zoomBy(2 ** (direction * Math.ceil(direction * now + 0.05) - now));
}

const pan = (across, down) => change({ x: settings.x + across / settings.zoom, y: settings.y + down / settings.zoom });

function within(element, event) {
  const box = element.getBoundingClientRect();
  return [(event.clientX - box.left) / box.width - 0.5, (event.clientY - box.top) / box.height - 0.5];
}

function onKeys(element, actions) {
  element.onkeydown = (event) => {
    if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key]();
  };
}

const ZOOM_KEYS = { "+": () => zoomStep(1), "-": () => zoomStep(-1) };

// The pane takes every gesture, so that zooming works on the divider too.
for (const canvas of canvases) {
  const pane = canvas.parentElement, divider = pane.querySelector(".divider"), pointers = new Map();
  let dragsDivider = false;
  pane.onpointerdown = (event) => {
    event.target.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    dragsDivider = event.target === divider && pointers.size === 1;
  };
  pane.onlostpointercapture = (event) => pointers.delete(event.pointerId);
  pane.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    const apart = (pointer) => Math.hypot(pointer.clientX - other.clientX, pointer.clientY - other.clientY) || 1;
    const [from, to] = [within(pane, before), within(pane, event)];
    if (other) zoomBy(apart(event) / apart(before), within(pane, other));
    else if (dragsDivider) change({ split: 50 + 100 * to[0] });
    else pan(from[0] - to[0], from[1] - to[1]);
  };
  pane.onwheel = (event) => {
    if (settings.zoom === 1 && event.deltaY > 0) return; // the page scrolls
    event.preventDefault();
    zoomBy(2 ** (-event.deltaY / 300), within(pane, event));
  };
  pane.ondblclick = (event) => shown && zoomBy(settings.zoom > 1 ? 0 : Math.max(4 / fitScale(), 2), within(pane, event));
  onKeys(canvas, {
    ArrowLeft: () => pan(-0.1, 0), ArrowRight: () => pan(0.1, 0), ArrowUp: () => pan(0, -0.1), ArrowDown: () => pan(0, 0.1),
    ...ZOOM_KEYS,
  });
  const by = (step) => () => change({ split: settings.split + step });
  onKeys(divider, {
    ArrowLeft: by(-2), ArrowDown: by(-2), ArrowRight: by(2), ArrowUp: by(2), Home: by(-100), End: by(100), ...ZOOM_KEYS,
  });
}

$("modes").onchange = (event) => change({ mode: event.target.value });
$("guides").onchange = (event) => change({ guides: event.target.checked });
$("in").onclick = () => zoomStep(1);
$("out").onclick = () => zoomStep(-1);
$("fit").onclick = () => change({ zoom: 1 });
$("pause").onclick = () => pause(!paused);
$("save").onclick = save;
onresize = draw;
draw();
follow();
