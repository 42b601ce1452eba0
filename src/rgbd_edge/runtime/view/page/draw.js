// The canvases: pictures with boxes and masks, and the map.

const COLORS = ["#52d6a0", "#ffc85a", "#5ac8ff", "#ff8fb3", "#c5a3ff", "#ff9d5c", "#c4e85c", "#6fe8e0"];
const DIM = "#93a0b1";
const ZONE_COLORS = { clear: "#52d6a0", occupied: "#ff6b6b", unknown: "#ffc15a" };
const TAG_PX = 18;
const MAX_COVERED = 0.2; // of an object, by a caption
const REACHES_M = [0.5, 1, 2, 3, 4, 6, 8, 12, 20, 40, 80, 200, 400];
const SHRINK_AFTER_MS = 4000;
let reach = { m: 0, neededAt: 0 };

export const colorOf = (found) => COLORS[(found.track_id ?? 0) % COLORS.length];
export const idOf = (found) => (found.track_id ? `#${found.track_id}` : "");
export const lengthOf = (vector) => Math.hypot(...vector);

export const nearestOf = (scene) =>
  scene.detections.filter((found) => found.nearest_m !== null).sort((a, b) => a.nearest_m - b.nearest_m)[0];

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

function shape(pen, ...polygons) {
  pen.beginPath();
  for (const [first, ...rest] of polygons) {
    pen.moveTo(...first);
    for (const point of rest) pen.lineTo(...point);
    pen.closePath();
  }
  pen.fill("evenodd");
  pen.stroke();
}

const shared = (a, b) =>
  Math.max(0, Math.min(a[2], b[2]) - Math.max(a[0], b[0])) * Math.max(0, Math.min(a[3], b[3]) - Math.max(a[1], b[1]));

// A rectangle at a side of the box that covers no other caption, and little of any object.
function freePlace([left, top, right, bottom], span, [width, height], boxes, tags) {
  const corners = [top - TAG_PX, bottom, top].flatMap((y) => [[left - 1, y], [right + 1 - span, y]]);
  return [...corners, [right, top], [left - span, top]]
    .map(([x, y]) => [Math.max(0, Math.min(x, width - span)), Math.max(0, Math.min(y, height - TAG_PX))])
    .map(([x, y]) => [x, y, x + span, y + TAG_PX])
    .find((place) => !tags.some((tag) => shared(tag, place)) &&
      boxes.every((box) => shared(box, place) <= MAX_COVERED * shared(box, box)));
}

export function drawPicture(canvas, picture, scene, blanked) {
  canvas.style.aspectRatio = scene.size_px.join(" / ");
  const { pen, ...room } = begin(canvas);
  const scale = Math.min(room.width / scene.size_px[0], room.height / scene.size_px[1]);
  const size = scene.size_px.map((side) => side * scale);
  pen.translate((room.width - size[0]) / 2, (room.height - size[1]) / 2);
  pen.globalAlpha = blanked ? 0.25 : 1;
  if (picture) pen.drawImage(picture, 0, 0, ...size);
  pen.globalAlpha = 1;
  const nearest = nearestOf(scene);
  const shown = scene.detections.filter((found) => found.box).sort((a, b) => (b === nearest) - (a === nearest));
  const boxes = shown.map((found) => found.box.map((corner) => corner * scale));
  for (const found of shown) {
    Object.assign(pen, { strokeStyle: colorOf(found), fillStyle: `${colorOf(found)}44`, lineWidth: 1 });
    shape(pen, ...(found.outline ?? []).map((ring) => ring.map((pixel) => pixel.map((at) => (at + 0.5) * scale))));
  }
  boxes.forEach(([left, top, right, bottom], row) => {
    const rim = shown[row] === nearest ? ["#fff", 5] : ["#000a", 4];
    for (const [style, weight] of [rim, [colorOf(shown[row]), 2]]) {
      Object.assign(pen, { strokeStyle: style, lineWidth: weight });
      pen.strokeRect(left, top, right - left, bottom - top);
    }
  });
  // A caption that finds no room is cut short, or left out. The table has them all.
  const tags = [];
  shown.forEach((found, row) => {
    const range = found.range_m === null ? "" : ` · ${found.range_m.toFixed(2)} m`;
    const mark = found === nearest ? "★ " : "";
    const label = found.label.slice(0, 32);
    for (const text of [mark + `${idOf(found)} ${label}${range}`.trim(), mark + (idOf(found) || label)]) {
      const place = freePlace(boxes[row], pen.measureText(text).width + 8, size, boxes, tags);
      if (!place) continue;
      tags.push(place);
      pen.fillStyle = colorOf(found);
      pen.fillRect(place[0], place[1], place[2] - place[0], TAG_PX);
      pen.fillStyle = "#0c0f14";
      pen.fillText(text, place[0] + 4, place[1] + 10);
      break;
    }
  });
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

export function drawMap(canvas, scene, zoneStates) {
  const { pen, width, height } = begin(canvas);
  const placed = scene.detections.filter((found) => found.position);
  const spots = placed.map((found) => fromAbove(found.position, scene.optical));
  const above = (point) => fromAbove(point, scene.optical);
  const extent = [
    ...spots,
    ...placed.flatMap((found) => found.base_m ?? []).map(above),
    ...scene.zones.flatMap((zone) => zone.polygon).map(above),
  ];
  const behind = extent.some(([, forward]) => forward < -0.1);
  const origin = [width / 2, behind ? height / 2 : height - 26];
  const radius = Math.max(1, Math.min(origin[1] - 10, width / 2 - 16));
  const reachM = reachFor(extent.length ? Math.max(...extent.map(lengthOf)) : reach.m || 2);
  const at = ([right, forward]) => [origin[0] + (right * radius) / reachM, origin[1] - (forward * radius) / reachM];
  const disc = (center, size) => {
    pen.beginPath();
    pen.arc(...center, size, 0, 2 * Math.PI);
  };

  if (scene.camera.sides) {
    const lens = at(above(scene.camera.position));
    pen.beginPath();
    pen.moveTo(...lens);
    pen.arc(...lens, radius, ...scene.camera.sides.map(above).map(([right, forward]) => Math.atan2(-forward, right)));
    pen.fillStyle = "#5ab8ff18";
    pen.fill();
  }
  Object.assign(pen, { strokeStyle: "#303a47", fillStyle: DIM, textAlign: "center" });
  line(pen, [0, origin[1]], [width, origin[1]]);
  line(pen, [origin[0], 0], [origin[0], height]);
  for (const share of [0.25, 0.5, 0.75, 1]) {
    disc(origin, radius * share);
    pen.stroke();
    if (radius > 170 || share % 0.5 === 0) pen.fillText(`${reachM * share} m`, origin[0] + radius * share, origin[1] + 13);
  }
  pen.textAlign = "left";
  pen.fillText(scene.optical ? "↑ z   → x" : "↑ x   ← y", 12, 12);
  if (scene.detections.length && !placed.length) pen.fillText("Positions need depth and intrinsics.", 12, 32);
  Object.assign(pen, { strokeStyle: "#e6ebf2", lineWidth: 2 });
  line(pen, [origin[0] - 7, origin[1] + 8], origin, [origin[0] + 7, origin[1] + 8]);

  const taken = [];
  for (const { name, polygon } of scene.zones) {
    const [color, corners] = [ZONE_COLORS[zoneStates[name] ?? "unknown"], polygon.map(above).map(at)];
    Object.assign(pen, { strokeStyle: color, fillStyle: `${color}22`, lineWidth: 1 });
    pen.setLineDash([5, 3]);
    shape(pen, corners);
    pen.setLineDash([]);
    const [left, y] = [Math.min(...corners.map(([x]) => x)) + 3, Math.min(...corners.map(([, y]) => y)) - 8];
    pen.fillStyle = color;
    pen.fillText(name, left, y);
    taken.push({ left, y, end: left + pen.measureText(name).width });
  }

  const [tags, nearest] = [[], nearestOf(scene)];
  pen.lineWidth = 2;
  placed.forEach((found, row) => {
    const center = at(spots[row]);
    const size = Math.max(4, Math.min(40, ((found.size?.[0] ?? 0) / 2) * (radius / reachM)));
    pen.strokeStyle = colorOf(found);
    pen.fillStyle = `${colorOf(found)}66`;
    if (found.base_m) shape(pen, found.base_m.map(above).map(at));
    disc(center, found.base_m ? 2 : size);
    pen.fill();
    pen.stroke();
    if (found.velocity) {
      const [right, forward] = fromAbove(found.velocity, scene.optical);
      line(pen, center, at([spots[row][0] + right, spots[row][1] + forward])); // where it will be in 1 s
    }
    tags.push({ found, size, x: center[0], y: center[1] });
  });

  // Ids go on top, each on the first free side. One that has no room is left out.
  for (const { found, size, x, y } of tags.sort((a, b) => (b.found === nearest) - (a.found === nearest))) {
    const text = (found === nearest ? "★" : "") + idOf(found);
    const span = pen.measureText(text).width;
    const free = (left) => !taken.some((tag) => Math.abs(tag.y - y) < 12 && left < tag.end && tag.left < left + span);
    const left = [x + size + 4, x - size - 4 - span].find(free);
    if (left === undefined) continue;
    taken.push({ left, y, end: left + span });
    pen.fillStyle = colorOf(found);
    pen.fillText(text, left, y);
  }
}
