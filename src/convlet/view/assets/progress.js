const [LEFT, RIGHT, HEAD, FOOT, MOST_MARKERS] = [46, 10, 46, 26, 60];
const plots = find("#plots"), tip = find("#tip");
let frames = []; // where each plot lies, for the pointer

function shape(parent, tag, attributes, words) {
  const element = document.createElementNS(plots.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (words !== undefined) element.textContent = words;
  return parent.appendChild(element);
}

const count = (number) => number.toLocaleString("en", { maximumSignificantDigits: 10 });
const figure = (number) => String(+number.toPrecision(4));

function ticks(end, most, least = 0) {
  const power = 10 ** Math.floor(Math.log10(end / most));
  const step = Math.max(least, [1, 2, 5, 10].find((factor) => factor * power * most >= end) * power);
  return Array.from({ length: Math.floor(end / step + 1e-9) + 1 }, (_, index) => index * step);
}

function drawPlots() {
  const { width, height } = find("#area").getBoundingClientRect();
  const each = (height - 14) / state.plots.length, across = width - LEFT - RIGHT;
  const x = (iteration) => LEFT + (across * iteration) / state.length;
  plots.replaceChildren();
  frames = state.plots.map((plot, number) => {
    const top = number * each + HEAD - (number ? 8 : 0), bottom = (number + 1) * each - FOOT;
    const y = (value) => bottom - (bottom - top) * Math.min(value / plot.top, 1);
    shape(plots, "text", { class: "title", x: 0, y: number ? top - 16 : 14 }, plot.title);
    drawEpochs(x, top, bottom, number === 0);
    for (const value of ticks(plot.top, Math.max(2, Math.min(6, (bottom - top) / 36)))) {
      shape(plots, "path", { class: "grid", d: `M${LEFT} ${Math.round(y(value)) + 0.5}h${across}` });
      shape(plots, "text", { x: LEFT - 9, y: y(value) + 4, "text-anchor": "end" }, figure(value));
    }
    for (const iteration of ticks(state.length, Math.max(2, across / 90), 1)) {
      shape(plots, "text", { x: x(iteration), y: bottom + 18, "text-anchor": "middle" }, count(iteration));
    }
    for (const trace of plot.traces) drawTrace(trace, x, y);
    return { plot, top, bottom, across };
  });
  shape(plots, "text", { x: LEFT + across / 2, y: height - 4, "text-anchor": "middle" }, "Iteration");
}

function drawEpochs(x, top, bottom, labelled) {
  if (!state.bands.length) return;
  const [, firstEnd, firstEpoch] = state.bands[0], wide = x(firstEnd) - x(0);
  const every = Math.ceil((8 * count(state.bands.at(-1)[2]).length + 10) / wide);
  if (labelled) shape(plots, "text", { class: "epoch", x: LEFT - 9, y: top - 11, "text-anchor": "end" }, "Epoch");
  state.bands.forEach(([start, end, epoch], number) => {
    const width = x(end) - x(start), middle = firstEpoch === 1 ? x(start) + width / 2 : x(end);
    if (number % 2) shape(plots, "rect", { class: "band", x: x(start), y: top, width, height: bottom - top });
    if (labelled && (number + 1) % every === 0 && width > Math.min(wide * 0.8, 30)) {
      shape(plots, "text", { class: "epoch", x: middle, y: top - 11, "text-anchor": "middle" }, count(epoch));
    }
  });
}

function drawTrace(trace, x, y) {
  const own = state.runs.length > 1 && state.runs[trace.run].colour;
  const training = shape(plots, "g", { style: `color: ${own || "var(--blue)"}` });
  const validation = shape(plots, "g", { style: `color: ${own || "var(--orange)"}` });
  for (const kind of ["raw", "smoothed", "validation"]) {
    const [iterations, values] = trace[kind];
    const points = iterations.map((at, index) => `${x(at).toFixed(1)},${y(values[index]).toFixed(1)}`);
    shape(kind === "validation" ? validation : training, "polyline", { class: kind, points: points.join(" ") });
  }
  const [iterations, values] = trace.validation;
  if (iterations.length <= MOST_MARKERS) {
    iterations.forEach((at, index) => shape(validation, "circle", { class: "point", cx: x(at), cy: y(values[index]), r: 3.5 }));
  }
  if (trace.final) shape(validation, "path", { class: "final", d: `M${x(trace.final[0])} ${y(trace.final[1]) - 7.5}l7.5 7.5-7.5 7.5-7.5-7.5z` });
}

function nearest([iterations, values], wanted) {
  const distances = iterations.map((at) => Math.abs(at - wanted));
  const index = distances.indexOf(Math.min(...distances));
  return index < 0 ? null : `${figure(values[index])} at iteration ${count(iterations[index])}`;
}

function showTip(event) {
  const box = plots.getBoundingClientRect(), left = event.clientX - box.left, top = event.clientY - box.top;
  const frame = frames.find((it) => it.top <= top && top <= it.bottom && LEFT <= left && left <= LEFT + it.across);
  find(".cursor")?.remove();
  const lines = (frame?.plot.traces ?? []).flatMap((trace) =>
    [["Training", trace.smoothed], ["Validation", trace.validation]].flatMap(([kind, line]) => {
      const words = nearest(line, ((left - LEFT) / frame.across) * state.length);
      return words ? [`${state.runs.length > 1 ? state.runs[trace.run].name + " · " : ""}${kind} ${words}`] : [];
    }));
  tip.hidden = !lines.length;
  if (tip.hidden) return;
  shape(plots, "path", { class: "cursor", d: `M${left} ${frame.top}V${frame.bottom}` });
  tip.textContent = lines.join("\n");
  tip.style.left = `${left > box.width / 2 ? left - tip.offsetWidth - 12 : left + 12}px`;
  tip.style.top = `${top}px`;
}

function addPanel(number) {
  const panel = find("#runs").appendChild(find("#run").content.firstElementChild.cloneNode(true));
  const stop = find(".stop", panel);
  find("a", panel).href = address(`runs/${number}/history.csv`);
  stop.onclick = () => {
    Object.assign(stop, { disabled: true, textContent: "Stopping…" });
    ask(`runs/${number}/stop`, [], { method: "POST" }).catch((problem) => {
      Object.assign(stop, { disabled: false, textContent: "Stop" });
      find(".notice", panel).textContent = problem.message;
    });
  };
  return panel;
}

// Panels are filled in place: a button that was replaced during a click would lose it.
function drawPanel(run, number) {
  const panel = find("#runs").children[number] ?? addPanel(number), stop = find(".stop", panel);
  const isCutOff = run.state === "training" && !document.body.classList.contains("live");
  panel.className = `run card ${isCutOff ? "silent" : run.state}`;
  panel.style.setProperty("--own", run.colour);
  Object.assign(find("h2", panel), { textContent: run.name, title: run.name });
  find(".status", panel).textContent = isCutOff ? "Lost contact with the run" : run.status;
  [find(".figure", panel).textContent, find(".meaning", panel).textContent] = run.headline;
  find(".bar", panel).hidden = run.done === null;
  find(".bar i", panel).style.width = `${100 * run.done}%`;
  find("dl", panel).replaceChildren(...run.facts.flatMap(([name, words]) => [make("dt", {}, name), make("dd", {}, words)]));
  stop.hidden = !run.can_stop;
  if (stop.hidden) Object.assign(stop, { disabled: false, textContent: "Stop" });
}

function draw() {
  const [first, ...others] = state.runs, traces = state.plots.flatMap((plot) => plot.traces);
  document.body.classList.toggle("several", others.length > 0);
  document.title = others.length ? "Training progress" : `${first.headline[0]} · ${first.status}`;
  find("#subject").textContent = others.length ? `${state.runs.length} runs` : first.name;
  find("#legend .held").hidden = !traces.some((trace) => trace.validation[0].length);
  find("#final").hidden = !traces.some((trace) => trace.final);
  state.runs.forEach(drawPanel);
  drawPlots();
}

function connected(isLive) {
  document.body.classList.toggle("live", isLive);
  draw();
}

if (isServed) {
  for (const link of findAll("[data-path]")) link.href = address(link.dataset.path);
  const news = new EventSource(address("news"));
  news.onmessage = (event) => { state = JSON.parse(event.data); connected(true); };
  news.onerror = () => connected(false);
  news.addEventListener("closed", () => { news.close(); connected(false); });
}
connected(isServed);
new ResizeObserver(drawPlots).observe(find("#area"));
plots.onpointermove = plots.onpointerleave = showTip;
