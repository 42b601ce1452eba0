// The canvases: pictures with boxes, and the map.

const COLORS = ["#52d6a0", "#ffc85a", "#5ac8ff", "#ff8fb3", "#c5a3ff", "#ff9d5c", "#c4e85c", "#6fe8e0"];
const DIM = "#93a0b1";
const REACHES_M = [0.5, 1, 2, 4, 8, 20, 40, 80, 200, 400];
const SHRINK_AFTER_MS = 4000;
let reach = { m: 0, neededAt: 0 };

export const colorOf = (found) => COLORS[(found.track_id ?? 0) % COLORS.length];
export const idOf = (found) => (found.track_id ? `#${found.track_id}` : "");
export const lengthOf = (vector) => Math.hypot(...vector);

// A cleared context in CSS pixels, sharp on dense screens.
function begin(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  return { pen, width, height };
}

function line(pen, ...points) {
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.stroke();
}

export function drawPicture(canvas, picture, scene, blanked) {
  canvas.style.aspectRatio = scene.size_px.join(" / ");
  const { pen, width, height } = begin(canvas);
  pen.globalAlpha = blanked ? 0.25 : 1;
  if (picture) pen.drawImage(picture, 0, 0, width, height);
  pen.globalAlpha = 1;
  const boxes = scene.detections
    .filter((found) => found.box)
    .map((found) => [found, found.box.map((corner) => (corner * width) / scene.size_px[0])]);
  for (const [found, [left, top, right, bottom]] of boxes) {
    for (const [style, weight] of [["#000a", 4], [colorOf(found), 2]]) {
      Object.assign(pen, { strokeStyle: style, lineWidth: weight });
      pen.strokeRect(left, top, right - left, bottom - top);
    }
  }
  const taken = [];
  for (const [found, [left, top, , bottom]] of boxes) {
    const range = found.position ? ` · ${lengthOf(found.position).toFixed(2)} m` : "";
    const text = `${idOf(found)} ${found.label.slice(0, 32)}${range}`.trim();
    const span = pen.measureText(text).width + 8;
    const x = Math.max(0, Math.min(left - 1, width - span));
    const places = [top - 18, bottom, top, bottom - 18].map((y) => Math.max(0, Math.min(y, height - 18)));
    const free = (y) => !taken.some((tag) => Math.abs(tag.y - y) < 18 && x < tag.end && tag.x < x + span);
    const y = places.find(free) ?? places[0];
    taken.push({ x, y, end: x + span });
    pen.fillStyle = colorOf(found);
    pen.fillRect(x, y, span, 18);
    pen.fillStyle = "#0c0f14";
    pen.fillText(text, x + 4, y + 10);
  }
}

// The scale grows at once and shrinks late, so that the map holds still.
function reachFor(neededM) {
  const m = REACHES_M.find((step) => step >= neededM) ?? REACHES_M.at(-1);
  const now = performance.now();
  if (m >= reach.m || now - reach.neededAt > SHRINK_AFTER_MS) reach = { m, neededAt: now };
  return reach.m;
}

// [right, forward] of a vector, from optical axes or a robot's (x forward, y left).
export const fromAbove = ([x, y, z], optical) => (optical ? [x, z] : [-y, x]);

export function drawMap(canvas, scene) {
  const { pen, width, height } = begin(canvas);
  const placed = scene.detections.filter((found) => found.position);
  const spots = placed.map((found) => fromAbove(found.position, scene.optical));
  const origin = [width / 2, spots.some(([, forward]) => forward < 0) ? height / 2 : height - 26];
  const radius = Math.min(origin[1] - 16, width / 2 - 12);
  const reachM = reachFor(spots.length ? Math.max(...spots.map(lengthOf)) : reach.m || 2);
  const at = ([right, forward]) => [origin[0] + (right * radius) / reachM, origin[1] - (forward * radius) / reachM];
  const disc = (center, size) => {
    pen.beginPath();
    pen.arc(...center, size, 0, 2 * Math.PI);
  };

  if (scene.field_of_view_rad) {
    pen.beginPath();
    pen.moveTo(...origin);
    pen.arc(...origin, radius, ...scene.field_of_view_rad.map((angle) => angle - Math.PI / 2));
    pen.fillStyle = "#5ab8ff18";
    pen.fill();
  }
  Object.assign(pen, { strokeStyle: "#303a47", fillStyle: DIM, textAlign: "center" });
  line(pen, [0, origin[1]], [width, origin[1]]);
  line(pen, [origin[0], 0], [origin[0], height]);
  for (const share of [0.25, 0.5, 0.75, 1]) {
    disc(origin, radius * share);
    pen.stroke();
    pen.fillText(`${reachM * share} m`, origin[0] + radius * share - 12, origin[1] + 13);
  }
  pen.textAlign = "left";
  pen.fillText(scene.optical ? "↑ z   → x" : "↑ x   ← y", 12, 12);
  if (scene.detections.length && !placed.length) pen.fillText("Positions need depth and intrinsics.", 12, 32);
  Object.assign(pen, { strokeStyle: "#e6ebf2", lineWidth: 2 });
  line(pen, [origin[0] - 7, origin[1] + 8], origin, [origin[0] + 7, origin[1] + 8]);

  const tags = [];
  placed.forEach((found, row) => {
    const center = at(spots[row]);
    const size = Math.max(4, Math.min(40, ((found.size?.[0] ?? 0) / 2) * (radius / reachM)));
    pen.strokeStyle = colorOf(found);
    pen.fillStyle = `${colorOf(found)}66`;
    disc(center, size);
    pen.fill();
    pen.stroke();
    if (found.velocity) {
      const [right, forward] = fromAbove(found.velocity, scene.optical);
      line(pen, center, at([spots[row][0] + right, spots[row][1] + forward])); // where it will be in 1 s
    }
    tags.push({ found, size, x: center[0], y: center[1] });
  });

  // Ids go on top, each on the first free side. One that has no room is left out.
  const taken = [];
  for (const { found, size, x, y } of tags) {
    const span = pen.measureText(idOf(found)).width;
    const free = (left) => !taken.some((tag) => Math.abs(tag.y - y) < 12 && left < tag.end && tag.left < left + span);
    const left = [x + size + 4, x - size - 4 - span].find(free);
    if (left === undefined) continue;
    taken.push({ left, y, end: left + span });
    pen.fillStyle = colorOf(found);
    pen.fillText(idOf(found), left, y);
  }
}
