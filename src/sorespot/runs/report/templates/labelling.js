"use strict";
const $ = (id) => document.getElementById(id);
const page = JSON.parse($("page").textContent);
const SPECIAL = new Map([["_other", "none of these"], ["_unsure", "unsure"]]);
const MOST_SHOWN = 40;

// Where every class is one character, such as a digit, that character is its key.
const ownKeys = page.classes.every((name) => /^[0-9a-z]$/.test(name));
const keyOf = new Map(page.classes.map((name, i) => [name, ownKeys ? name : "1234567890qwertyuiop"[i]]));
keyOf.set("_other", "-").set("_unsure", "?");

const answers = page.items.map(() => "");
const storageKey = (index) => `sorespot ${page.key} ${page.items[index].id}`;
let current = 0;

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    $("help").textContent = "This browser does not keep answers across a reload. Save the CSV before you leave.";
  }
}

function element(tag, text, onclick) {
  return Object.assign(document.createElement(tag), { textContent: text, onclick });
}

function matches() {
  const query = $("search").value.trim().toLowerCase();
  const item = page.items[current];
  if (!query) {
    const likely = page.classes.length > MOST_SHOWN ? [answers[current], item.predicted, item.suspected] : [];
    return [...new Set([...likely.filter(Boolean), ...page.classes.slice(0, MOST_SHOWN), ...SPECIAL.keys()])];
  }
  const rank = (name) => (name.toLowerCase() === query ? -1 : name.toLowerCase().indexOf(query));
  const found = [...page.classes, ...SPECIAL.keys()].filter((name) => name.toLowerCase().includes(query));
  return found.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_SHOWN);
}

function showClasses() {
  $("classes").replaceChildren(...matches().map((name) => {
    const button = element("button", SPECIAL.get(name) ?? name, () => answer(name));
    if (keyOf.get(name)) button.prepend(element("kbd", keyOf.get(name)));
    button.dataset.label = name;
    button.setAttribute("aria-pressed", answers[current] === name);
    return button;
  }));
}

function show(index) {
  current = Math.max(0, Math.min(index, page.items.length - 1));
  const item = page.items[current];
  $("picture").src = item.picture;
  $("sound").hidden = !item.sound;
  if (item.sound) $("sound").src = item.sound;
  $("id").textContent = `id ${item.id}`;
  $("hint").textContent = item.predicted ? `The model says ${item.predicted}; ${item.suspected} is suspected.` : "";
  $("progress").textContent = `input ${current + 1} of ${answers.length}, ${answers.filter(Boolean).length} answered`;
  [...$("strip").children].forEach((dot, i) => {
    dot.className = `${answers[i] ? "done" : ""} ${i === current ? "here" : ""}`;
  });
  $("search").value = "";
  showClasses();
}

function play() {
  if (!$("sound").hidden) $("sound").play().catch(() => {});
}

function answer(label) {
  answers[current] = label;
  withStorage((storage) => storage.setItem(storageKey(current), label));
  show(label ? current + 1 : current);
  play();
}

function cell(text) {
  const inert = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

$("save").onclick = () => {
  const rows = page.items.map((item, i) => [item.id, item.digest, answers[i], page.audit ? "yes" : ""]);
  const text = [["id", "digest", "label", "audit"], ...rows].map((row) => row.map(cell).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `${page.saves_as}.csv` }).click();
};
$("back").onclick = () => show(current - 1);
$("forward").onclick = () => show(current + 1);
$("search").oninput = showClasses;

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("search")) {
    if (event.key === "Enter" && $("search").value.trim() && matches().length) answer(matches()[0]);
    if (event.key === "Escape" || (event.key === "Enter" && page.classes.length <= 20)) $("search").blur();
    return;
  }
  const keyed = [...keyOf].find(([, key]) => key === event.key.toLowerCase());
  const action = keyed ? () => event.repeat || answer(keyed[0]) : {
    ArrowLeft: () => show(current - 1),
    ArrowRight: () => show(current + 1),
    Backspace: () => answer(""),
    " ": play,
    "/": () => $("search").focus(),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

withStorage((storage) => answers.forEach((_, i) => (answers[i] = storage.getItem(storageKey(i)) ?? "")));
$("strip").append(...answers.map((_, i) => Object.assign(element("button", "", () => show(i)), { title: `Input ${i + 1}`, tabIndex: -1 })));
show(Math.max(0, answers.indexOf("")));
