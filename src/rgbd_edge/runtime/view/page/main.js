// Asks for the state, shows it, and sends the controls. Text goes in through textContent alone.

import { colorOf, drawMap, drawPicture, idOf, lengthOf, nearestOf } from "./draw.js";

const PERIOD_MS = 70;
const RETRY_MS = 500;
const TIMEOUT_MS = 5000;
const STALE_MS = 2000;
const REFUSAL_MS = 5000;
const HIDDEN_MS = 5000;
const SENSORS = ["color", "depth"];

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));
const element = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });
const fixed = (value) => value?.toFixed(2).replace(/^-(?=0.00$)/, "") ?? "–";

let scene = null;
let pictures = {};
let answeredAt = performance.now();
let unsent = {};
let sending = false;
let changedAt = 0;
let playback = { state: "live" };
let zoneStates = {};
let refusalTimer;

function write(id, text) {
  if (byId(id).textContent !== String(text)) byId(id).textContent = text; // keeps the user's selection
}

function takeToken() {
  const token = location.hash.match(/^#token=([!-~]+)$/)?.[1];
  if (!token) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
}

async function ask(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status, token });
  return answer;
}

async function post(path, body) {
  try {
    await ask(path, body);
    write("refusal", "");
  } catch (error) {
    write("refusal", error.status ? error.message : "No answer. That may not have taken effect.");
    clearTimeout(refusalTimer);
    refusalTimer = setTimeout(() => write("refusal", ""), REFUSAL_MS);
  }
}

// One request at a time, so that the slider's last position is the one that holds.
async function change(values) {
  Object.assign(unsent, values);
  if (sending) return;
  sending = true;
  while (Object.keys(unsent).length) {
    const body = unsent;
    unsent = {};
    await post("controls", body);
  }
  sending = false;
  changedAt = performance.now();
}

function showZones(states) {
  const same = JSON.stringify(states) === JSON.stringify(zoneStates);
  zoneStates = states;
  if (same) return;
  const chips = Object.entries(states).map(([name, className]) =>
    Object.assign(element("li", `${name}: ${className}`), { className }),
  );
  byId("zones").replaceChildren(...chips);
  if (scene) drawMap(byId("map"), scene, zoneStates);
}

// A page that is paused, or at a recording's end, rests: what it shows is old on purpose.
function showStatus(status, warning = "") {
  const resting = ["paused", "ended"].includes(status);
  write("status", status);
  write("banner", warning);
  byId("banner").hidden = !warning;
  byId("login").hidden = status !== "locked";
  document.body.classList.toggle("resting", resting);
  document.body.classList.toggle("stale", Boolean(warning) && !resting && status !== "degraded");
}

function showCutOff(status, warning) {
  showStatus(status, warning);
  byId("settings").disabled = byId("transport").disabled = true;
  write("clip", "");
  if (status !== "ended") showZones(Object.fromEntries(Object.keys(zoneStates).map((name) => [name, "unknown"])));
}

function showOffline() {
  if (playback.state === "ended") showCutOff("ended", "The source has ended, and rgbd-run has finished.");
  else showCutOff("offline", "Stale: no connection to rgbd-run. Trying again.");
}

function showPlayback() {
  const ended = playback.state === "ended";
  byId("settings").disabled = byId("transport").disabled = false;
  byId("transport").hidden = playback.state === "live" || (ended && !playback.can_replay);
  write("play", playback.state === "playing" ? "Pause" : "Play");
  byId("play").disabled = ended;
  byId("replay").disabled = !ended;
}

function showSources(sources) {
  const choice = byId("source");
  byId("cameras").hidden = sources.length < 2;
  if (JSON.stringify([...choice.options].map((option) => option.value)) === JSON.stringify(sources)) return;
  choice.replaceChildren(...sources.map((name) => new Option(name, name, false, name === choice.value)));
}

function showStats({ status, stats }) {
  const silent = Object.keys(stats.sources).filter((name) => !stats.sources[name].frames || stats.sources[name].silent_s > 2);
  const warnings = {
    starting: "Waiting for the first frame.",
    silent: `Stale: no frame for ${stats.silent_s.toFixed(0)} s.`,
    degraded: `No frames from ${silent.join(", ")}.`,
    blind: "The detector sees nothing: the sensor that it needs is out or blanked.",
    ended: "The source has ended.",
  };
  // With several cameras, the one that is shown may be the one that is out.
  const shown = status === "degraded" && silent.includes(scene?.source) ? "stale" : status;
  showStatus({ ok: playback.state, silent: "stale" }[shown] ?? shown, warnings[status]);
  showZones(["paused", "ended"].includes(status) ? (scene?.zone_states ?? {}) : stats.zones);
  write("fps", stats.fps.toFixed(1));
  for (const name of ["dropped", "unpaired", "output_drops", "reopens"]) write(name, stats[name]);
  const longest = Math.max(...Object.values(stats.stages_ms), 0.001);
  const cells = Object.entries(stats.stages_ms).flatMap(([name, ms]) => {
    const bar = element("i");
    bar.style.width = `${(100 * ms) / longest}%`;
    return [element("span", name), bar, element("output", ms.toFixed(1))];
  });
  byId("stages").replaceChildren(...cells);
}

function showControls(controls) {
  byId("threshold").value = controls.threshold;
  write("threshold-value", fixed(controls.threshold));
  for (const sensor of SENSORS) byId(`blank_${sensor}`).checked = controls[`blank_${sensor}`];
}

function showClip(clip) {
  byId("save").disabled = !clip.frames || clip.state === "saving";
  write("save", `Save the last ${clip.span_s.toFixed(0)} s`);
  write("clip", clip.message);
  byId("clip").className = clip.state;
}

function tableRow(found, nearest) {
  const texts = [
    idOf(found) || "–",
    found.label,
    fixed(found.score),
    fixed(found.range_m),
    found.position?.map(fixed).join(", ") ?? "–",
    found.size?.map(fixed).join(" × ") ?? "–",
    fixed(found.velocity && lengthOf(found.velocity)),
  ];
  const row = element("tr");
  row.append(...texts.map((text) => element("td", text)));
  row.classList.toggle("nearest", found === nearest);
  row.firstChild.style.color = colorOf(found);
  return row;
}

function showScene() {
  if (!scene) return;
  write("frame", [`frame ${scene.index}`, scene.size_px.join("×"), scene.name].filter(Boolean).join(" · "));
  for (const sensor of SENSORS) {
    const unused = !scene.sensors.includes(sensor);
    write(`${sensor}-note`, !scene[sensor] ? "no signal" : unused ? "not seen by the detector" : "");
    drawPicture(byId(sensor), pictures[sensor], scene, unused);
  }
  byId("legend").hidden = !scene.depth || !scene.depth_range_m;
  byId("ramp").style.background = `linear-gradient(to right, ${scene.depth_legend})`;
  write("near", fixed(scene.depth_range_m?.[0]));
  write("far", `${fixed(scene.depth_range_m?.[1])} m`);
  write("coordinates", scene.coordinate_frame);
  write("count", scene.detections.length);
  write("truncated", scene.truncated ? "the model's top K is full, so some may be missing" : "");
  drawMap(byId("map"), scene, zoneStates);
  const nearest = nearestOf(scene);
  const unplaced = scene.detections.filter((found) => !found.position).length;
  const news = [
    nearest && `★ Nearest: ${`${idOf(nearest)} ${nearest.label}`.trim()}, from ${fixed(nearest.nearest_m)} m`,
    unplaced && `${unplaced} at an unknown distance`,
  ];
  write("nearest", news.filter(Boolean).join(" · ") || "Nothing detected");
  const byTrack = [...scene.detections].sort((a, b) => (a.track_id ?? 1e15) - (b.track_id ?? 1e15));
  byId("rows").replaceChildren(...byTrack.map((found) => tableRow(found, nearest)));
}

const decode = (text) =>
  text && createImageBitmap(new Blob([Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0))]));

async function refresh() {
  const askedAt = performance.now();
  const state = await ask(`state?${new URLSearchParams({ have: scene?.key ?? "", source: byId("source").value })}`);
  if (state.scene) {
    const [color, depth] = await Promise.all(SENSORS.map((sensor) => decode(state.scene[sensor])));
    for (const old of Object.values(pictures)) old?.close();
    [scene, pictures] = [state.scene, { color, depth }];
    showScene();
  }
  answeredAt = performance.now();
  playback = state.playback;
  write("verdict", "");
  showSources(state.sources);
  showPlayback();
  showStats(state);
  showClip(state.clip);
  if (!sending && askedAt > changedAt) showControls(state.controls); // an older answer would undo a click
}

byId("threshold").addEventListener("input", ({ target }) => {
  write("threshold-value", fixed(target.valueAsNumber));
  change({ threshold: target.valueAsNumber });
});
for (const [sensor, other] of [SENSORS, [...SENSORS].reverse()]) {
  byId(`blank_${sensor}`).addEventListener("change", ({ target: { checked } }) =>
    change({ [`blank_${sensor}`]: checked, ...(checked && { [`blank_${other}`]: false }) }),
  );
}
byId("save").addEventListener("click", () => post("clips", {}));
byId("play").addEventListener("click", () =>
  post("playback", { action: playback.state === "playing" ? "pause" : "play" }),
);
for (const action of ["step", "replay"]) byId(action).addEventListener("click", () => post("playback", { action }));
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  write("verdict", "");
});
const resizes = new ResizeObserver(showScene);
for (const canvas of document.querySelectorAll("canvas")) resizes.observe(canvas);
// A hidden tab asks for no pictures, but a recording's view must know that it is still open.
setInterval(() => document.hidden && ask("state?hidden=1").catch(() => {}), HIDDEN_MS);
addEventListener("hashchange", takeToken);
// A dead link gives no error for a long time, and a hidden tab has not asked at all.
setInterval(() => performance.now() - answeredAt > STALE_MS && showOffline(), 250);

takeToken();
for (;;) {
  const period = pause(PERIOD_MS);
  try {
    if (!document.hidden) await refresh();
  } catch (error) {
    if (error.status === 401) {
      answeredAt = performance.now();
      showCutOff("locked", "This view needs its token.");
      if (error.token && error.token === sessionStorage.getItem("token")) write("verdict", "That token is wrong.");
    } else showOffline();
    await pause(RETRY_MS);
  }
  await period;
}
