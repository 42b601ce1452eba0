// Asks for the state, shows it, and sends the controls. Text goes in through textContent alone.

import { colorOf, drawMap, drawPicture, idOf, lengthOf } from "./draw.js";

const PERIOD_MS = 70;
const RETRY_MS = 500;
const TIMEOUT_MS = 5000;
const STALE_MS = 2000;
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
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

async function post(path, body) {
  try {
    await ask(path, body);
    write("refusal", "");
  } catch (error) {
    write("refusal", error.status ? error.message : "No answer. That may not have taken effect.");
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

function showStatus(status, warning = "") {
  write("status", status);
  write("banner", warning);
  byId("banner").hidden = !warning;
  byId("login").hidden = status !== "locked";
  document.body.classList.toggle("stale", Boolean(warning));
}

const showOffline = () => showStatus("offline", "Stale: no connection to rgbd-run. Trying again.");

function showStats({ status, stats }) {
  if (status === "ok") showStatus("live");
  else if (status === "starting") showStatus(status, "Waiting for the first frame.");
  else showStatus("stale", `Stale: no frame for ${stats.silent_s.toFixed(0)} s.`);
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

function tableRow(found) {
  const texts = [
    idOf(found) || "–",
    found.label,
    fixed(found.score),
    fixed(found.position && lengthOf(found.position)),
    found.position?.map(fixed).join(", ") ?? "–",
    found.size?.map(fixed).join(" × ") ?? "–",
    fixed(found.velocity && lengthOf(found.velocity)),
  ];
  const row = element("tr");
  row.append(...texts.map((text) => element("td", text)));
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
  drawMap(byId("map"), scene);
  const byTrack = [...scene.detections].sort((a, b) => (a.track_id ?? 1e15) - (b.track_id ?? 1e15));
  byId("rows").replaceChildren(...byTrack.map(tableRow));
}

const decode = (text) =>
  text && createImageBitmap(new Blob([Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0))]));

async function refresh() {
  const askedAt = performance.now();
  const state = await ask(`state?have=${scene?.key ?? ""}`);
  if (state.scene) {
    const [color, depth] = await Promise.all(SENSORS.map((sensor) => decode(state.scene[sensor])));
    for (const old of Object.values(pictures)) old?.close();
    [scene, pictures] = [state.scene, { color, depth }];
    showScene();
  }
  answeredAt = performance.now();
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
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
});
addEventListener("resize", showScene);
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
      showStatus("locked", "This view needs its token.");
    } else showOffline();
    await pause(RETRY_MS);
  }
  await period;
}
