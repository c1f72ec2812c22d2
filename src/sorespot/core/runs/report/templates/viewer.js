// What the viewer shows, and what clicks and keys do.
const $ = (id) => document.getElementById(id);
const AT_ONCE = 60;
const MOST_CHOICES = 2000;
const CAPTION_LINES = 4;
const MOST_TALLIED = 8;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (value) => value.toLocaleString("en");
const titleOf = (name) => new Map([["_set", "group"], ["_search", "search"], ...Object.entries(items.titles)]).get(name) ?? name.replace(/:$/, "").replaceAll("_", " ");
const shownAs = (value) => (value === "" ? "(empty)" : value);

let view = new URLSearchParams();
let chosen = [];
let chosenFor = null;
const controls = new Map();

// An input's own id opens the first of its items.
function openItem() {
  const item = items.keys.indexOf(view.get("_open"));
  return item < 0 ? items.ids.indexOf(view.get("_open")) : item;
}

function change(key, value, replace = false) {
  if (value === null) view.delete(key);
  else view.set(key, value);
  try {
    history[replace ? "replaceState" : "pushState"](replace ? history.state : { isEnlarged: key === "_open" && value !== null }, "", `#${view}`);
  } catch {
    // Safari allows a hundred of these in half a minute. Only the address falls behind.
  }
  show();
}

// Where enlarging added a step to the browser's history, closing takes that step back.
function onClosed() {
  if (!view.has("_open") || $("large").open) return;
  if (history.state?.isEnlarged) history.back();
  else change("_open", null, true);
}

function figureOf(preview, caption, withSound) {
  if (!preview) return element("span", { className: "absent" }, preview === null ? "It cannot be read." : "Its picture was left out.");
  const picture = element("img", { src: preview[0], alt: caption });
  if (!withSound) return picture;
  return element("figure", {}, picture, ...(preview[1] ? [element("audio", { src: preview[1], controls: true })] : []));
}

function tileOf(item) {
  const views = element("span", { className: items.parts?.[item].length > 1 ? "views pair" : "views" });
  previewsOf(item).then((previews) => views.append(...previews.map((preview) => withBoxes(item, preview) ?? figureOf(preview, ""))));
  const lines = items.columns.slice(0, Math.min(CAPTION_LINES, items.captions)).filter((column) => textOf(column, item));
  const facts = lines.map((column) => element("span", {}, element("span", { className: "soft" }, `${titleOf(column.name)} `), textOf(column, item)));
  const tile = element("button", { className: "tile", onclick: () => change("_open", items.keys[item]) }, views, ...facts);
  tile.append(element("span", { className: "soft" }, items.ids[item]));
  return tile;
}

function showMore() {
  const shown = $("grid").children.length;
  $("grid").append(...chosen.slice(shown, shown + AT_ONCE).map(tileOf));
  const left = chosen.length - $("grid").children.length;
  $("further").hidden = !left;
  $("further").textContent = `Show more (${number(left)} left)`;
}

// For one class, what the model takes it for; for one answer, what those inputs are.
function showTally() {
  const [name, words] = view.has("label") ? ["predicted", "Taken for: "] : ["label", "They are: "];
  const column = view.has("label") !== view.has("predicted") && items.columns.find((one) => one.name === name && one.values);
  const sizes = new Map();
  for (const item of column ? chosen : []) sizes.set(textOf(column, item), (sizes.get(textOf(column, item)) ?? 0) + 1);
  const commonest = [...sizes].sort((a, b) => b[1] - a[1]).slice(0, MOST_TALLIED);
  $("tally").replaceChildren(words, ...commonest.map(([value, size]) => element("button", { onclick: () => change(name, value) }, `${shownAs(value)} ${number(size)}`)));
  $("tally").hidden = !sizes.size;
}

function showChoice() {
  const keys = [...new Set(view.keys())].filter((key) => key !== "_sort" && key !== "_open");
  const filters = keys.map((key) => [key, view.getAll(key).map(shownAs).join(" or ")]);
  showTally();
  $("count").textContent = `${number(chosen.length)} of ${number(items.ids.length)} ${items.noun}`;
  $("chosen").replaceChildren(...filters.map(([key, value]) => (
    element("button", { title: "Remove this filter", onclick: () => change(key, null) }, `${titleOf(key)}: ${value} ×`)
  )));
  $("clear").hidden = !filters.length;
  $("copy").disabled = $("save").disabled = !chosen.length;
  $("told").textContent = "";
  controls.forEach((set, key) => set(view.get(key)));
  $("grid").replaceChildren();
  showMore();
}

// They are items of this page, so their pictures are here already.
async function listedNeighbours(item) {
  const labels = items.columns.find((column) => column.name === "label");
  const near = (await load("neighbours"))?.[item] ?? [];
  const previews = await Promise.all(near.map(previewsOf));
  return near.flatMap((other, at) => (previews[at][0] ? [[textOf(labels, other), { picture: previews[at][0][0], sound: previews[at][0][1] }]] : []));
}

const pictured = (preview, caption) => figureOf([preview.picture, preview.sound], caption, true);

function reasonsOf(item, why, neighbours) {
  const captioned = ([caption, preview]) => element("div", {}, pictured(preview, ""), element("small", {}, caption));
  const row = (title, pictures) => (pictures.length ? [element("h3", {}, title), element("div", { className: "neighbours" }, ...pictures.map(captioned))] : []);
  const parts = [
    ...row("The concepts behind its answer", why?.concepts ?? []),
    ...row("The labelled inputs that the model sees most alike", neighbours),
  ];
  const isWrong = items.columns.some((column) => column.name === "outcome" && textOf(column, item) === "wrong");
  if (items.has_neighbours && isWrong && !neighbours.length) {
    parts.push(element("p", { className: "soft" }, "It has no neighbours here. They take a model with neurons to read, inputs of other scenes, and a place among the errors that the run had time for."));
  }
  if (why?.heat) parts.push(element("h3", {}, "Where the neurons behind its answer look"), pictured(why.heat, "The input, bright where they look"));
  return parts;
}

async function showLarge() {
  const item = openItem();
  $("large-views").replaceChildren();
  $("why").replaceChildren();
  if (item < 0) return $("large").close();
  const place = chosen.indexOf(item);
  $("large-id").textContent = items.ids[item] + (place < 0 ? "" : ` (${number(place + 1)} of ${number(chosen.length)})`);
  const facts = items.columns.filter((column) => textOf(column, item));
  $("facts").replaceChildren(...facts.flatMap((column) => [element("dt", {}, titleOf(column.name)), element("dd", {}, textOf(column, item))]));
  if (!$("large").open) $("large").showModal();
  const previews = await previewsOf(item);
  if (openItem() !== item) return;
  $("large-views").replaceChildren(...previews.map((preview) => withBoxes(item, preview, true) ?? figureOf(preview, "The input", true)));
  const why = (await load("reasons"))?.[item];
  const neighbours = why?.neighbours.length ? why.neighbours : await listedNeighbours(item);
  if (openItem() !== item) return;
  $("why").replaceChildren(...reasonsOf(item, why, neighbours));
  if (why?.seed && $("large-views").children.length === 1) {
    const sides = { seed: pictured(why.seed, "Its seed"), test: $("large-views").firstChild };
    $("large-views").replaceChildren(...Object.entries(sides).map(([name, figure]) => element("div", {}, element("small", {}, name), figure)));
  }
}

function show() {
  const choice = new URLSearchParams(view);
  choice.delete("_open");
  if (String(choice) !== chosenFor) {
    [chosen, chosenFor] = [chosenBy(choice), String(choice)];
    showChoice();
  }
  showLarge();
}

function step(by) {
  const item = chosen[chosen.indexOf(openItem()) + by];
  if (item !== undefined) change("_open", items.keys[item], true);
}

function choiceOf(key, values) {
  const select = element("select", { onchange: () => change(key, values[select.selectedIndex - 1] ?? null) });
  select.append(new Option("any"), ...values.map((value) => new Option(shownAs(value))));
  controls.set(key, (value) => (select.selectedIndex = values.indexOf(value) + 1));
  return element("label", {}, titleOf(key), select);
}

function rangeFor(column) {
  const ends = ["from", "to"].map((end) => element("input", { type: "number", step: "any", placeholder: end, ariaLabel: `${titleOf(column.name)} ${end}` }));
  const fields = element("fieldset", {}, element("legend", {}, titleOf(column.name)), ...ends);
  fields.onchange = () => change(column.name, ends.some((end) => end.value) ? ends.map((end) => end.value).join("..") : null);
  controls.set(column.name, (value) => ends.forEach((end, at) => (end.value = (rangeOf(column, value ?? "") || ["", ""])[at])));
  return fields;
}

function buildControls() {
  if (items.sets.length) $("filters").append(choiceOf("_set", items.sets.map(([name]) => name)));
  for (const column of items.columns) {
    const names = column.numbers ? [] : [...new Set(column.names.flat())];
    if (column.numbers) $("filters").append(rangeFor(column));
    else if (names.length <= MOST_CHOICES) $("filters").append(choiceOf(column.name, names.sort(inOrder)));
  }
  $("sort").append(new Option("most telling first", ""));
  for (const { name } of [...items.columns, { name: "id" }]) {
    $("sort").append(new Option(`${titleOf(name)}, rising`, `+${name}`), new Option(`${titleOf(name)}, falling`, `-${name}`));
  }
  controls.set("_sort", (value) => ($("sort").value = value ?? ""));
  controls.set("_search", (value) => ($("search").value = value ?? ""));
  $("more").open = innerWidth > 700;
}

function tellWhatIsLeftOut() {
  const parts = [];
  if (items.total > items.ids.length) parts.push(`This lists the first ${number(items.ids.length)} of ${number(items.total)}; the CSV files have all.`);
  if (items.pictured < items.inputs) parts.push(`To keep the folder small, only the ${number(items.pictured)} most telling of ${number(items.inputs)} inputs have pictures.`);
  $("left-out").textContent = parts.join(" ");
  $("left-out").hidden = !parts.length;
}

function csvCell(text) {
  return `"${(/^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
}

const idsShown = () => [...new Set(chosen.map((item) => items.ids[item]))];

function listen() {
  $("controls").onsubmit = (event) => event.preventDefault();
  $("search").oninput = () => change("_search", $("search").value || null, view.has("_search"));
  $("sort").onchange = () => change("_sort", $("sort").value || null);
  $("clear").onclick = () => {
    view = new URLSearchParams();
    change("_open", null);
    $("search").focus();
  };
  $("further").onclick = showMore;
  new IntersectionObserver(([seen]) => seen.isIntersecting && !$("further").matches(":focus") && showMore()).observe($("further"));
  $("previous").onclick = () => step(-1);
  $("following").onclick = () => step(1);
  $("close").onclick = () => $("large").close();
  $("large").onclose = onClosed;
  $("large").onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (by && !event.altKey && !event.target.matches("audio")) step(by);
  };
  $("copy").onclick = () => Promise.resolve().then(() => navigator.clipboard.writeText(idsShown().join("\n"))).then(
    () => ($("told").textContent = `Copied ${number(idsShown().length)}.`),
    () => ($("told").textContent = "This browser did not allow copying. Save the ids instead."),
  );
  $("save").onclick = () => {
    const text = ["id", ...idsShown()].map(csvCell).join("\r\n");
    element("a", { href: URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" })), download: "ids.csv" }).click();
    $("told").textContent = "Look for ids.csv in your downloads.";
  };
}

function follow() {
  view = new URLSearchParams(location.hash.slice(1));
  show();
}

load("items").then((found) => {
  if (!found) {
    $("count").textContent = "The folder viewer/ is missing. Unpack the whole run folder, and open this page there.";
    $("controls").hidden = $("actions").hidden = true;
    return;
  }
  items = found;
  items.keys = items.focus ? items.ids.map((id, item) => `${id} #${items.focus[item] + 1}`) : items.ids;
  items.columns.forEach(prepare);
  showLegend();
  $("grid").classList.toggle("painted", Boolean(items.painted));
  $("box-controls").hidden = !items.drawn;
  buildControls();
  tellWhatIsLeftOut();
  listen();
  addEventListener("popstate", follow);
  follow();
});
