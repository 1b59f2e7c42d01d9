// The map of a user's cell and recommended items: a Mercator view, fitted to the points.

import { $, updateChildren, svg } from "./dom.js";

const MARGIN = 76;
const MIN_SPAN_DEGREES = 14; // the outlines are too coarse for less
const PIN_RADIUS = 11;
const RADIANS_PER_DEGREE = Math.PI / 180;
let lastArguments = [null, []];

new ResizeObserver(() => showMap(...lastArguments)).observe($("#map"));

export function decodeCellCentre(geohash) {
  const bits = [...geohash].flatMap((character) => [
    ..."0123456789bcdefghjkmnpqrstuvwxyz".indexOf(character).toString(2).padStart(5, "0"),
  ]);
  const centre = [0, 0];
  const step = [90, 45];
  bits.forEach((bit, index) => {
    centre[index % 2] += bit === "1" ? step[index % 2] : -step[index % 2];
    step[index % 2] /= 2;
  });
  return { lon: centre[0], lat: centre[1] };
}

// currentCell is {lat, lon, label} or null; picks are {lat, lon, label, rank}, best first.
export function showMap(currentCell, picks) {
  lastArguments = [currentCell, picks];
  const { width, height } = $("#map").getBoundingClientRect();
  const { project, matrix } = fitProjection(currentCell ? [currentCell, ...picks] : picks, width, height);
  $("#land").setAttribute("transform", `matrix(${matrix})`);

  const origin = currentCell && { ...currentCell, ...project(currentCell) };
  const pins = clusterPoints(picks.map((pick) => ({ ...pick, ...project(pick) })));
  const occupiedBoxes = [origin, ...pins]
    .filter(Boolean)
    .map(({ x, y }) => ({ x: x - PIN_RADIUS, y: y - PIN_RADIUS, w: 2 * PIN_RADIUS, h: 2 * PIN_RADIUS }));
  const labelled = [origin, ...pins.filter((pin) => pin.label !== origin?.label)].filter((point) => point?.label);
  updateChildren($("#markers"), [
    ...(origin ? [...pins.map((pin) => createRoute(origin, pin)), createCellMarker(origin)] : []),
    ...pins.map(createPinMarker).reverse(),
    ...labelled.flatMap((point) => createLabel(point, occupiedBoxes, width, height)),
  ]);
}

function fitProjection(points, width, height) {
  const fittedPoints = points.length
    ? points
    : [
        { lat: 65, lon: -140 },
        { lat: -40, lon: 150 },
        { lat: 0, lon: 0 },
      ];
  // Split the map at the widest longitude gap between the points, so that a transpacific route takes the shorter arc.
  const lons = fittedPoints.map((point) => point.lon).sort((a, b) => a - b);
  const gaps = lons.map((lon, index) => lon - (index ? lons[index - 1] : lons.at(-1) - 360));
  const west = lons[gaps.indexOf(Math.max(...gaps))];
  const span = 360 - Math.max(...gaps);
  const ys = fittedPoints.map((point) => projectLatitude(point.lat));
  const [top, bottom] = [Math.min(...ys), Math.max(...ys)];
  const scale = Math.min(
    Math.max(width - 2 * MARGIN, 1) / Math.max(span, MIN_SPAN_DEGREES),
    Math.max(height - 2 * MARGIN, 1) / Math.max(bottom - top, MIN_SPAN_DEGREES),
  );
  const x0 = width / 2 - (west + span / 2) * scale;
  const y0 = height / 2 - ((top + bottom) / 2) * scale;
  return {
    matrix: [scale, 0, 0, scale, x0, y0],
    project: ({ lat, lon }) => ({
      x: x0 + (lon < west ? lon + 360 : lon) * scale,
      y: y0 + projectLatitude(lat) * scale,
    }),
  };
}

// The Mercator y, downwards and in degrees of longitude, like land.svg. `lat` is clamped: y diverges at the poles.
function projectLatitude(lat) {
  return -Math.asinh(Math.tan(Math.max(-85, Math.min(85, lat)) * RADIANS_PER_DEGREE)) / RADIANS_PER_DEGREE;
}

// Overlapping points share the pin of the highest-ranked one.
function clusterPoints(points) {
  const pins = [];
  for (const point of points) {
    const pin = pins.find(({ x, y }) => Math.hypot(x - point.x, y - point.y) < PIN_RADIUS);
    if (pin) pin.members.push(point);
    else pins.push({ ...point, members: [point] });
  }
  return pins;
}

function createRoute(from, to) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const bend = dx < 0 ? -0.22 : 0.22;
  return svg("path", {
    class: "route",
    d: `M${from.x},${from.y}q${dx / 2 + dy * bend},${dy / 2 - dx * bend} ${dx},${dy}`,
  });
}

const createCellMarker = ({ x, y }) =>
  svg(
    "g",
    { class: "current-cell", transform: `translate(${x},${y})` },
    svg("circle", { class: "halo", r: 20 }),
    svg("circle", { r: 7 }),
  );

const createPinMarker = ({ x, y, rank, members }) =>
  svg(
    "g",
    { class: "pin", transform: `translate(${x},${y})` },
    svg("title", {}, members.map((pick) => `${pick.rank}. ${pick.title}`).join("\n")),
    svg("circle", { r: PIN_RADIUS }),
    svg("text", { y: 4 }, String(rank)),
  );

// A label in the first position beside the point that overlaps none of `occupiedBoxes`, or no label if there is none.
function createLabel({ x, y, label: name }, occupiedBoxes, width, height) {
  const text = name.length > 22 ? `${name.slice(0, 21)}…` : name;
  const [w, h, gap] = [text.length * 7, 15, PIN_RADIUS + 4];
  const box = [
    [x + gap, y - h / 2],
    [x - gap - w, y - h / 2],
    [x - w / 2, y + gap],
    [x - w / 2, y - gap - h],
  ]
    .map(([left, top]) => ({ x: left, y: top, w, h }))
    .filter((a) => a.x > 0 && a.y > 0 && a.x + w < width && a.y + h < height)
    .find((a) => occupiedBoxes.every((b) => a.x >= b.x + b.w || b.x >= a.x + w || a.y >= b.y + b.h || b.y >= a.y + h));
  if (!box) return [];
  occupiedBoxes.push(box);
  return [svg("text", { class: "label", x: box.x + w / 2, y: box.y + 12 }, text)];
}
