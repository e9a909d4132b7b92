"use strict";
// Text from models and data enters the page only as text nodes.

const SVG = "http://www.w3.org/2000/svg";
const AT_FIRST = 4;
const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child !== null));
  return node;
}
const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => build(document.createElementNS(SVG, tag), attributes, children);

// Plots

function download(blob, name) {
  html("a", { href: URL.createObjectURL(blob), download: name }).click();
}

async function save(figure, kind) {
  const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const blob = new Blob([text], { type: "image/svg+xml" });
  const name = `${figure.dataset.name}.${kind}`;
  if (kind === "svg") return download(blob, name);
  const image = new Image();
  image.src = URL.createObjectURL(blob);
  await image.decode();
  const canvas = html("canvas", { width: 3 * image.width, height: 3 * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((png) => download(png, name));
}

for (const section of document.querySelectorAll("section.plot")) {
  const choice = section.querySelector("select");
  choice.addEventListener("change", () => {
    for (const figure of section.querySelectorAll("figure")) {
      figure.hidden = figure.dataset.name !== choice.value;
    }
  });
  for (const button of section.querySelectorAll("button")) {
    button.addEventListener("click", () =>
      save(section.querySelector("figure:not([hidden])"), button.dataset.save));
  }
}

// A task's picture is fixed-width text. Drawn cell by cell, its lines join in any font.

const JUNCTIONS = " ╵╷│╴┘┐┤╶└┌├─┴┬┼"; // By the sides reached: up 1, down 2, left 4, right 8.
const [WIDE, HIGH] = [10, 20];

function picture(text, colour) {
  const rows = text.split("\n").map((row) => [...row]);
  const parts = [];
  let strokes = "";
  rows.forEach((row, r) => row.forEach((glyph, c) => {
    const [x, y] = [(c + 1) * WIDE, (r + 0.5) * HIGH];
    const sides = JUNCTIONS.indexOf(glyph);
    if (glyph === "█") {
      parts.push(svg("rect", { x: x - WIDE, y: y - HIGH / 2, width: 2 * WIDE, height: HIGH, fill: "#c9c9c9" }));
    } else if (sides >= 0) {
      ["v-10", "v10", "h-5", "h5"].forEach((step, bit) => {
        if (sides >> bit & 1) strokes += `M${x} ${y}${step}`;
      });
    } else if (glyph !== "·") {
      parts.push(svg("text", { x, y: y + 4.5, "text-anchor": "middle", "font-size": 13, "font-weight": 700 }, glyph));
    }
  }));
  const [width, height] = [(Math.max(...rows.map((row) => row.length)) + 1) * WIDE, rows.length * HIGH];
  return svg("svg", { class: "picture", width, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The answer, drawn" },
    svg("rect", { width, height, fill: "#f6f6f6" }), ...parts,
    svg("path", { d: strokes, stroke: colour, "stroke-width": 3, "stroke-linecap": "round" }));
}

// The browser

const index = stored("index");
let page;

function reply(label, text) {
  return html("details", {}, html("summary", {}, label), html("pre", { class: "text" }, text));
}

function card(answer, column, colour) {
  const badge = (isShown, kind, text) => isShown ? html("span", { class: `badge ${kind}` }, text) : null;
  const rewards = page.components.map((name, at) => `${name} ${+answer.rewards[at].toFixed(2)}`);
  const passed = `${answer.rewards.filter((reward) => reward >= 1).length} of ${rewards.length} components at 1`;
  return html("article", {},
    html("strong", {}, answer.score.toFixed(3)), ` × ${answer.count}`,
    badge(answer.solved, "solved", "solved"), badge(answer.front, "", "Pareto"),
    answer.picture ? picture(answer.picture, colour) : html("pre", { class: "text" }, answer.text),
    html("p", { class: "note" }, rewards.length > 8 ? passed : rewards.join(", ")),
    reply("Whole reply", column.replies[answer.reply]));
}

function columnOf(column, at) {
  const { label, colour } = index.arms[at];
  const count = column.answers.reduce((sum, answer) => sum + answer.count, 0);
  const cards = (answers) => answers.map((answer) => card(answer, column, colour));
  const rest = column.answers.slice(AT_FIRST);
  const more = rest.length ? html("button", {}, `Show ${rest.length} more`) : null;
  more?.addEventListener("click", () => more.replaceWith(...cards(rest)));
  const unread = column.unread.length ? html("details", {},
    html("summary", {}, `${column.unread.length} with no new answer`),
    ...column.unread.map(([status, number]) => reply(status, column.replies[number]))) : null;
  const node = html("div", {}, html("h3", {}, label),
    html("p", { class: "note" }, `${column.answers.length} distinct among ${count} answers`),
    ...cards(column.answers.slice(0, AT_FIRST)), more, unread);
  node.style.setProperty("--arm", colour);
  return node;
}

function drawScatter() {
  const axes = [+byId("x").value, +byId("y").value];
  const byArm = page.arms.map((arm) => arm.answers.map((answer) => axes.map((at) => answer.rewards[at])));
  const points = byArm.flat();
  const ends = [0, 1].map((at) => points.reduce(
    ([low, high], point) => [Math.min(low, point[at]), Math.max(high, point[at])], [0, 1]));
  const share = (point, at) => (point[at] - ends[at][0]) / (ends[at][1] - ends[at][0]);
  const place = (point) => [60 + 255 * share(point, 0), 210 - 188 * share(point, 1)];
  const front = [];
  for (const point of points.toSorted((a, b) => b[0] - a[0] || b[1] - a[1])) {
    if (!front.length || point[1] > front.at(-1)[1]) front.push(point);
  }
  const steps = front.map(place).map(([x, y], at) => at ? `H${x}V${y}` : `M${x} ${y}`).join("");
  const tick = (x, y, value, anchor) => svg("text", { x, y, "text-anchor": anchor }, `${+value.toFixed(2)}`);
  byId("scatter").replaceChildren(
    svg("path", { d: "M38 4V232H336", fill: "none", stroke: "#999" }),
    tick(60, 248, ends[0][0], "middle"), tick(315, 248, ends[0][1], "middle"),
    tick(32, 214, ends[1][0], "end"), tick(32, 26, ends[1][1], "end"),
    svg("path", { d: steps, fill: "none", stroke: "#666", "stroke-dasharray": "4 3" }),
    ...byArm.flatMap((own, at) => own.map(place).map(([cx, cy]) =>
      svg("circle", { cx, cy, r: 3.5 + 3 * at, fill: "none", stroke: index.arms[at].colour, "stroke-width": 1.6 }))));
}

function show() {
  const choice = byId("problem");
  byId("shown").hidden = !choice.length;
  byId("previous").disabled = choice.selectedIndex <= 0;
  byId("next").disabled = choice.selectedIndex >= choice.length - 1;
  if (!choice.length) return;
  page = stored(`page-${choice.value}`);
  byId("prompt").textContent = page.prompt;
  byId("images").replaceChildren(...page.images.map((src) => html("img", { src, alt: "The problem's image" })));
  byId("space").hidden = page.components.length < 2;
  ["x", "y"].forEach((axis, at) => {
    byId(axis).replaceChildren(...page.components.map((name, value) => new Option(name, value)));
    byId(axis).value = page.axes[at];
  });
  drawScatter();
  byId("columns").replaceChildren(...page.arms.map(columnOf));
}

function list(wanted) {
  const [filter, text] = [byId("filter").value, byId("find").value.trim().toLowerCase()];
  const options = document.createDocumentFragment();
  index.problems.forEach((problem, at) => {
    if ((!filter || problem[filter]) && problem.id.toLowerCase().includes(text)) {
      const isWanted = text ? problem.id.toLowerCase() === text : at === wanted;
      options.append(new Option(problem.id, at, isWanted, isWanted));
    }
  });
  byId("matches").textContent = `${options.childElementCount} of ${index.problems.length} problems`;
  byId("problem").replaceChildren(options);
  show();
}

if (byId("browser")) {
  for (const [id, step] of [["previous", -1], ["next", 1]]) {
    byId(id).addEventListener("click", () => { byId("problem").selectedIndex += step; show(); });
  }
  byId("problem").addEventListener("change", show);
  byId("filter").addEventListener("change", () => list(+byId("problem").value));
  byId("find").addEventListener("input", () => list(+byId("problem").value));
  for (const axis of ["x", "y"]) byId(axis).addEventListener("change", drawScatter);
  list(index.first);
}
