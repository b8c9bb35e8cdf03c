const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("points").textContent);
const [points, units, plot, ring, tip] = ["point", "unit", "plot", "ring", "tip"].map(byId);

for (const point of data.rows) points.add(new Option(point.name, point.row));
for (const unit of data.units) units.add(new Option(unit));

function show() {
  const [point, unit] = [data.rows[points.selectedIndex], units.selectedIndex];
  const predictions = point.permille[unit].map((permille) => (permille * data.cap) / 1000);
  byId("chosen").textContent = `${point.name}: ${point.metrics}${point.place ? "" : " (outside the picture)"}`;
  byId("errors").replaceChildren(histogram(`Validation errors of ${point.name}`, point.counts, data.reach));
  byId("trajectory").replaceChildren(trajectory(`Predictions for unit ${data.units[unit]}`, data.rul[unit], predictions, data.cap, data.time));
  ring.hidden = !point.place;
  if (point.place) [ring.style.left, ring.style.top] = point.place.map((share) => `${100 * share}%`);
}

function pointUnder(event) {
  const box = plot.getBoundingClientRect();
  const distance = ({ place }) =>
    place ? Math.hypot(box.left + place[0] * box.width - event.clientX, box.top + place[1] * box.height - event.clientY) : Infinity;
  const nearest = data.rows.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  return distance(nearest) < 24 ? nearest : null;
}

plot.onmouseleave = () => (tip.hidden = true);
plot.onmousemove = (event) => {
  const point = pointUnder(event);
  Object.assign(tip, { hidden: !point, textContent: point && `${point.name}: ${point.metrics}` });
};
plot.onclick = (event) => {
  points.value = pointUnder(event)?.row ?? points.value;
  show();
};
points.onchange = units.onchange = show;
points.value = data.first;
show();

// Under an exponential score the integrand peaks at noise / scale deviations, far out in the tail.
function meanScore({ bias, noise, early, late }) {
  const [from, to, steps] = [-noise / early - 8, noise / late + 8, 4000];
  let sum = 0;
  for (let step = 0; step < steps; step++) {
    const z = from + ((to - from) * (step + 0.5)) / steps;
    const error = bias + noise * z;
    sum += Math.exp(Math.max(error / late, -error / early) - (z * z) / 2);
  }
  return (sum * (to - from)) / steps / Math.sqrt(2 * Math.PI) - 1;
}

const form = document.querySelector("#explorer form");
form.oninput = () => {
  const value = {};
  for (const input of form.querySelectorAll("input")) {
    value[input.name] = input.valueAsNumber;
    input.ariaValueText = byId(`${input.name}-value`).textContent = short(input.valueAsNumber);
  }
  byId("rmse").textContent = short(Math.hypot(value.bias, value.noise));
  byId("score").textContent = short(meanScore(value));
  const density = (error) => Math.exp(-0.5 * ((error - value.bias) / value.noise) ** 2);
  const counts = Array.from({ length: 61 }, (_, i) => density((data.reach * (i - 30)) / 30.5));
  byId("explored").replaceChildren(histogram("Simulated errors", counts, data.reach));
};
form.oninput();
