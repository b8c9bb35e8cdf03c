const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("points").textContent);
const [WIDTH, HEIGHT, TOP] = [200, 120, 18];
const short = (x) => String(Number(x.toPrecision(3)));

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function chart(title, ticks, marks) {
  const labels = ticks.map((tick, i) => shape("text", { x: (i * WIDTH) / (ticks.length - 1), y: HEIGHT + 14 }, short(tick)));
  const axis = shape("path", { d: `M0 ${HEIGHT}H${WIDTH}`, stroke: "#555" });
  const heading = shape("text", { x: WIDTH / 2, y: 11 }, title);
  return shape("svg", { viewBox: `-16 0 ${WIDTH + 32} ${HEIGHT + 18}` }, heading, ...marks, axis, ...labels);
}

function histogram(title, counts, reach) {
  const [width, tallest] = [WIDTH / counts.length, Math.max(...counts)];
  const bars = counts.map((count, i) => {
    const height = ((HEIGHT - TOP) * count) / tallest;
    const fill = ["#0072B2", "#999", "#D55E00"][1 + Math.sign(2 * i + 1 - counts.length)];
    return shape("rect", { x: i * width, y: HEIGHT - height, width, height, fill });
  });
  return chart(title, [-reach, 0, reach], bars);
}

function trajectory(unit, rul, permille) {
  const [longest, highest] = [rul[0] || 1, Math.max(1000, ...permille)];
  const line = (values, stroke) => {
    const points = values.map((y, i) => [WIDTH * (1 - rul[i] / longest), HEIGHT - ((HEIGHT - TOP) * y) / highest]);
    return shape("polyline", { points: points.join(" "), stroke, fill: "none", "stroke-width": 1.5 });
  };
  const truth = rul.map((r) => 1000 * Math.min(r / data.cap, 1));
  return chart(`Unit ${unit}, by true RUL`, [rul[0], 0], [line(truth, "#999"), line(permille, "#0072B2")]);
}

function choose(row) {
  const point = data.rows[row];
  byId("chosen").textContent = point.label;
  const paths = data.units.map((unit, i) => trajectory(unit, data.rul[i], point.permille[i]));
  byId("detail").replaceChildren(histogram("Validation errors", point.counts, data.reach), ...paths);
  for (const [link, own] of links) link.classList.toggle("chosen", own === String(row));
}

const links = [...document.querySelectorAll("#frontier a")].map((link) => [link, link.href.baseVal.split("-")[1]]);
for (const [link, row] of links) {
  const tip = byId("tip");
  link.onclick = (event) => (event.preventDefault(), choose(row));
  link.onmouseleave = () => (tip.hidden = true);
  link.onmousemove = (event) => {
    Object.assign(tip, { hidden: false, textContent: data.rows[row].label });
    Object.assign(tip.style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
  };
}
choose(data.first);

const form = document.querySelector("#explorer form");
form.oninput = () => {
  const value = {};
  for (const input of form.querySelectorAll("input")) {
    value[input.name] = input.valueAsNumber;
    input.previousElementSibling.value = short(input.valueAsNumber);
  }
  const density = (d) => Math.exp(-0.5 * ((d - value.bias) / value.noise) ** 2);
  const errors = Array.from({ length: 801 }, (_, i) => value.bias + (value.noise * (i - 400)) / 100);
  const mean = (f) => errors.reduce((sum, d) => sum + f(d) * density(d), 0) / errors.reduce((sum, d) => sum + density(d), 0);
  byId("rmse").textContent = short(Math.sqrt(mean((d) => d * d)));
  byId("score").textContent = short(mean((d) => Math.expm1(d < 0 ? -d / value.early : d / value.late)));
  const counts = Array.from({ length: 61 }, (_, i) => density((data.reach * (i - 30)) / 30.5));
  byId("explored").replaceChildren(histogram("Simulated errors", counts, data.reach));
};
form.oninput();
