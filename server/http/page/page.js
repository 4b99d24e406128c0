// Names of files, models, classes and tensors reach the page only as text, never as markup.

const LONGEST_DRAWN_SIDE = 1600;
const STAGES = ["queue", "decode", "resize", "model", "postprocess"];

const element = (id) => document.getElementById(id);
const colourOf = (id, opacity = 1) => `hsl(${(id * 137.5 + 140) % 360} 85% 55% / ${opacity})`;
const nameOf = (found) => found.label ?? String(found.class);
const mebibytes = (bytes) => `${Math.round(bytes / 2 ** 20).toLocaleString("en")} MiB`;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

let models = [];
let photo = null;
let underWay = null;

function showMessage(text) {
  element("message").textContent = text;
  element("message").hidden = !text;
}

function fillTable(id, rows) {
  element(id).replaceChildren();
  for (const cells of rows) {
    const row = element(id).insertRow();
    for (const text of cells) row.insertCell().textContent = text;
  }
}

async function ask(path, options = {}) {
  const token = element("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers });
  if (response.status === 401) {
    element("token-label").hidden = false;
    throw new Error(token ? "That is not this server's token." : "Enter this server's token.");
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function showStatus() {
  const status = await ask("v1/status");
  fillTable("server", [
    ["Version", status.version],
    ["Device", status.device_name],
    ["Memory", `${mebibytes(status.memory_used_bytes)} of ${mebibytes(status.memory_limit_bytes)}`],
  ]);
  element("tensor-count").textContent = `Stored tensors: ${status.tensor_count}`;
  const describe = ({ name, dtype, shape }) => [name, `${dtype} [${shape.join(", ")}]`];
  fillTable("tensors", (status.tensors ?? []).map(describe));
}

// The mask's runs go down the columns, and the first run is outside the mask.
function drawMask(pen, { size: [height], counts }) {
  pen.beginPath();
  let position = 0;
  counts.forEach((length, index) => {
    const end = position + length;
    while (index % 2 === 1 && position < end) {
      const y = position % height;
      const inColumn = Math.min(end - position, height - y);
      pen.rect(Math.floor(position / height), y, 1, inColumn);
      position += inColumn;
    }
    position = end;
  });
  pen.fill();
}

function drawOutline(pen, found) {
  const [x1, y1, x2, y2] = found.box;
  const upright = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0];
  const [x, y, width, height, angle] = found.rotated_box ?? upright;
  pen.save();
  pen.translate(x, y);
  pen.rotate(angle);
  pen.strokeRect(-width / 2, -height / 2, width, height);
  pen.restore();
}

// `unit` is the length in the photo of one pixel of the page.
function drawCaption(pen, found, unit) {
  const text = `${nameOf(found)} ${found.score.toFixed(2)}`;
  const left = Math.max(found.box[0] - unit, 0);
  const top = Math.max(found.box[1] - 17 * unit, 0);
  pen.fillRect(left, top, pen.measureText(text).width + 6 * unit, 17 * unit);
  pen.fillStyle = "black";
  pen.fillText(text, left + 3 * unit, top + 13 * unit);
}

function draw(bitmap, image) {
  const canvas = element("picture");
  const scale = LONGEST_DRAWN_SIDE / Math.max(image.width, image.height);
  canvas.width = Math.ceil(image.width * scale);
  canvas.height = Math.ceil(image.height * scale);
  canvas.hidden = false;
  element("hint").hidden = true;
  const unit = image.width / canvas.clientWidth;
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.drawImage(bitmap, 0, 0, image.width, image.height);
  pen.lineWidth = 2 * unit;
  pen.font = `${13 * unit}px system-ui, sans-serif`;
  for (const found of [...image.detections].reverse()) {
    pen.fillStyle = colourOf(found.class, 0.4);
    if (found.mask) drawMask(pen, found.mask);
    pen.fillStyle = pen.strokeStyle = colourOf(found.class);
    drawOutline(pen, found);
    for (const [x, y, visibility] of found.keypoints ?? []) {
      if (visibility < 0.5) continue;
      pen.beginPath();
      pen.arc(x, y, 4 * unit, 0, 2 * Math.PI);
      pen.fill();
    }
    drawCaption(pen, found, unit);
  }
}

function showResult(file, image, url) {
  const count = image.detections.length;
  const cut = image.truncated ? ", cut by a cap" : "";
  element("summary").textContent = `${file.name}: ${count} detection${count === 1 ? "" : "s"}${cut}`;
  fillTable("detections", image.detections.map((found) => [nameOf(found), found.score.toFixed(3)]));
  const milliseconds = (stage) => `${(image.timings[`${stage}_us`] / 1000).toFixed(2)} ms`;
  fillTable("times", STAGES.map((stage) => [stage, milliseconds(stage)]));
  const header = element("token").value ? ' -H "Authorization: Bearer $TENSORD_TOKEN"' : "";
  element("curl").textContent =
    `curl${header} --data-binary ${shellQuoted(`@${file.name}`)} ${shellQuoted(url.href)}`;
  element("result").hidden = false;
}

async function detect() {
  if (!photo || models.length === 0) return;
  underWay?.abort();
  const { signal } = (underWay = new AbortController());
  const file = photo;
  const model = encodeURIComponent(element("model").value);
  const url = new URL(`v1/detect/${model}?score_threshold=${element("threshold").value}`, location);
  try {
    const { images, warnings } = await ask(url, { method: "POST", body: file, signal });
    const bitmap = await createImageBitmap(file);
    if (signal.aborted) return;
    draw(bitmap, images[0]);
    bitmap.close();
    showResult(file, images[0], url);
    showMessage((warnings ?? []).join("\n"));
    await showStatus();
  } catch (error) {
    if (signal.aborted) return;
    element("picture").hidden = element("result").hidden = true;
    element("hint").hidden = false;
    showMessage(`${file.name}: ${error.message}`);
  }
}

function showThreshold() {
  element("threshold-value").textContent = Number(element("threshold").value).toFixed(2);
}

function chooseModel() {
  element("threshold").value = models[element("model").selectedIndex]?.score_threshold ?? 0.25;
  showThreshold();
  return detect();
}

async function start() {
  try {
    models = (await ask("v1/models")).models.filter(({ head }) => head && head !== "none");
    element("model").replaceChildren(...models.map(({ name }) => new Option(name, name)));
    showMessage(models.length > 0 ? "" : "This server has no detector. Start it with --model FILE.");
    await showStatus();
    await chooseModel();
  } catch (error) {
    showMessage(error.message);
  }
}

function takePhoto(files) {
  photo = files[0] ?? photo;
  return detect();
}

element("model").addEventListener("change", chooseModel);
element("threshold").addEventListener("input", showThreshold);
element("threshold").addEventListener("change", detect);
element("token").addEventListener("change", start);
element("file").addEventListener("change", ({ target }) => takePhoto(target.files));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  takePhoto(event.dataTransfer.files);
});
start();
