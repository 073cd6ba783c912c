const pad = find("#pad"), pen = pad.getContext("2d"), cells = findAll("#cells input");
const latest = {}; // each part's newest request: a slower, older answer must not replace its answer
let picture = null, key = null, isDrawing = true;

const pressed = (group) => find(`${group} [aria-pressed="true"]`)?.value;
const complain = (words) => { find("#problem").textContent = words; };

function press(group, value) {
  for (const button of findAll(`${group} button`)) button.setAttribute("aria-pressed", button.value === value);
}

function onChoice(group, act) {
  find(group).onclick = ({ target }) => {
    const button = target.closest("button");
    if (button) { press(group, button.value); act(button.value); }
  };
}

async function update(part, show, ...request) {
  const turn = (latest[part] = {});
  try {
    const answer = await ask(...request);
    if (latest[part] === turn) show(answer);
  } catch (problem) {
    if (latest[part] === turn) complain(problem.message);
  }
}

function send(blob) {
  forgetAnswers();
  if (blob.size > settings.most_bytes) return complain(`That file is past the limit of ${settings.most_bytes / 1e6} MB.`);
  picture = blob;
  return update("picture", showScores, "pictures", [["digit", find("#digit").checked]], { method: "POST", body: blob });
}

function showScores(answer) {
  key = answer.key;
  find("#seen").src = answer.seen;
  Object.assign(find("#answer"), { textContent: answer.answer, hidden: answer.answer === null });
  find("#doubt").textContent = answer.doubt;
  find("#waiting").hidden = true;
  find("#choose").hidden = answer.scores.length < 2;
  find("#scores").replaceChildren(...answer.scores.map(({ number, name, share, words }) =>
    make("button", { value: number, title: name },
      make("span", { className: "name" }, name),
      make("span", { className: share ? "bar" : "" }, make("i", { style: `width: ${100 * share}%` })),
      make("span", {}, words))));
  press("#scores", String(answer.scores[0].number));
  showHeat(); showMaps(); showFilter();
}

function showHeat() {
  if (!key) return;
  update("heat", (answer) => {
    find("#heat img").src = answer.picture;
    find("#heat figcaption").textContent = answer.note;
  }, `pictures/${key}/heat`, [["method", pressed("#methods")], ["number", pressed("#scores")]]);
}

function showMaps() {
  if (!key) return;
  update("maps", ({ pictures, note, is_flat }) => {
    const maps = find("#maps");
    maps.classList.toggle("flat", is_flat);
    maps.style.setProperty("--columns", pictures.length <= 8 ? 4 : pictures.length <= 32 || innerWidth < 980 ? 8 : 11);
    maps.replaceChildren(...pictures.map((src, number) => make("img", { src, alt: `Channel ${number}`, title: `Channel ${number}` })));
    find("#meaning").textContent = note;
  }, `pictures/${key}/maps`, [["layer", pressed("#layers")]]);
}

function showFilter() {
  const values = cells.map((cell) => Number(cell.value.replace(",", "."))), most = Math.max(...values.map(Math.abs)) || 1;
  cells.forEach((cell, index) => {
    const colour = values[index] > 0 ? "orange" : "blue", share = (30 * Math.abs(values[index] || 0)) / most;
    cell.style.background = `color-mix(in srgb, var(--${colour}) ${share}%, var(--card))`;
    cell.style.color = Number.isFinite(values[index]) ? "" : "var(--red)";
  });
  if (!key || !values.every(Number.isFinite)) return;
  update("filter", (answer) => {
    complain("");
    for (const [stage, { picture, note }] of Object.entries(answer)) {
      find(`#${stage} img`).src = picture;
      find(`#${stage} figcaption span`).textContent = `(${note})`;
    }
  }, `pictures/${key}/filter`, values.map((value) => ["cell", value]));
}

function usePreset(name) {
  cells.forEach((cell, index) => { cell.value = settings.presets[name][index]; });
  showFilter();
}

// An answer must never stand beside a picture that it is not for.
function forgetAnswers() {
  for (const part in latest) delete latest[part];
  picture = key = null;
  complain("");
  for (const image of findAll(".frame img")) image.removeAttribute("src");
  for (const part of findAll("#scores, #maps, #doubt, #answer, #lesson figcaption span")) part.replaceChildren();
  find("#heat figcaption").textContent = "Where the evidence lies";
  find("#answer").hidden = find("#choose").hidden = true;
}

function wipe() {
  Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#111", lineWidth: 32, lineCap: "round", lineJoin: "round" });
  pen.fillRect(0, 0, pad.width, pad.height);
}

async function open(file) {
  if (!file) return;
  const sent = send(file);
  wipe();
  isDrawing = false;
  find("#hint").hidden = true;
  const asSeen = async () => { // Convlet reads formats that browsers cannot
    await sent;
    await find("#seen").decode();
    return createImageBitmap(find("#seen"));
  };
  const image = await createImageBitmap(file).catch(asSeen).catch(() => null);
  if (!image || picture !== file) return;
  const scale = pad.width / Math.max(image.width, image.height), width = image.width * scale, height = image.height * scale;
  pen.imageSmoothingEnabled = scale < 4;
  pen.drawImage(image, (pad.width - width) / 2, (pad.height - height) / 2, width, height);
}

const place = (event) => [event.offsetX, event.offsetY].map((offset) => (offset * pad.width) / pad.clientWidth);

pad.onpointerdown = (event) => {
  if (!isDrawing) wipe();
  isDrawing = find("#hint").hidden = true;
  pad.setPointerCapture(event.pointerId);
  pen.beginPath();
  pen.moveTo(...place(event));
  pad.onpointermove(event);
};
pad.onpointermove = (event) => {
  if (!pad.hasPointerCapture(event.pointerId)) return;
  pen.lineTo(...place(event));
  pen.stroke();
};
pad.onlostpointercapture = () => pad.toBlob(send);

find("#clear").onclick = () => {
  forgetAnswers();
  wipe();
  find("#hint").hidden = find("#waiting").hidden = false;
};
find("#open").onclick = () => find("#file").click();
find("#file").onchange = ({ target }) => { open(target.files[0]); target.value = ""; };
find("#digit").onchange = () => picture && send(picture);
find("#cells").oninput = () => { press("#presets", null); showFilter(); };
document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") open(event.dataTransfer.files[0]);
};
onChoice("#scores", showHeat);
onChoice("#methods", showHeat);
onChoice("#layers", showMaps);
onChoice("#presets", usePreset);
find("#presets button").click();
wipe();
