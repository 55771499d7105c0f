// The audit's trace browser. A log's text only ever reaches the page as textContent.
const { lines, texts } = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const PAGE = 50, MAX_NODES = 600, CELL = 14;
const order = lines.map((_, index) => index).sort((a, b) => (lines[b][5] ?? 0) - (lines[a][5] ?? 0) || a - b);
let haystacks, matches = order, shown = 0;

function make(tag, className, textContent) {
  return Object.assign(document.createElement(tag), { className, textContent });
}

function describe(index) {
  const [file, place, , status, tokens, wasted, flags] = lines[index];
  return [`${file}, ${place}`, status, `${tokens} tokens`, ...(wasted ? [`${wasted} wasted`] : []), ...flags].join(" · ");
}

function showMore() {
  for (const index of matches.slice(shown, (shown += PAGE))) {
    const item = make("button", "item", "");
    item.append(make("span", "title", lines[index][2]), make("span", "note", describe(index)));
    item.onclick = () => (show(index), find("#trace").scrollIntoView({ block: "nearest" }));
    find("#list").append(item);
  }
  find("#more").hidden = shown >= matches.length;
}

function search() {
  const words = find("#search").value.toLowerCase(), wanted = find("#filter").value;
  const whole = (text) => [text.problem, ...text.steps.map(([step]) => step), text.final].join("");
  if (words) haystacks ??= lines.map((line, index) => (texts[index] ? whole(texts[index]) : line[2]).toLowerCase());
  matches = order.filter((index) => (!wanted || lines[index][3] === wanted || lines[index][6].includes(wanted))
    && (!words || haystacks[index].includes(words)));
  find("#count").textContent = `${matches.length.toLocaleString("en")} traces, the most wasteful first`;
  find("#list").replaceChildren();
  shown = 0;
  showMore();
}

function show(index) {
  const { problem, steps, final } = texts[index] ?? { problem: lines[index][2], steps: [], final: "(not in this page)" };
  const spans = steps.map(([text, kind]) => make("span", kind.split(" ")[0], text));
  find("#trace figcaption").textContent = describe(index);
  find("#trace .problem").textContent = problem;
  find("#trace pre").replaceChildren(make("span", "", ""), make("b", "", final ?? ""));
  for (const span of spans) find("#trace pre").firstChild.append(span);
  draw(steps.slice(0, MAX_NODES), spans);
}

// A step stands to the right of its parent, and on a new row if that parent already has a child.
function draw(steps, spans) {
  const svg = find("#trace svg"), places = [], taken = new Set();
  const shape = (tag, attributes) => {
    const node = svg.appendChild(document.createElementNS(svg.namespaceURI, tag));
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    return node;
  };
  let rows = 1, width = 0;
  svg.replaceChildren();
  steps.forEach(([, , parent], index) => {
    const [px, py] = places[parent] ?? [0, CELL / 2], x = px + CELL, y = taken.has(parent) ? CELL * (rows++ + 0.5) : py;
    taken.add(parent);
    places.push([x, y]);
    width = Math.max(width, x + CELL);
    shape("path", { class: "detour", d: `M${px + 4} ${py}h3V${y}h3` });
    shape("circle", { class: spans[index].className, cx: x, cy: y, r: 4.5 }).onclick = () => spans[index].scrollIntoView({ block: "nearest" });
  });
  svg.setAttribute("width", width);
  svg.setAttribute("height", rows * CELL);
}

find("#search").oninput = find("#filter").onchange = search;
find("#more").onclick = showMore;
search();
show(order[0]);
