// What the page shows, and what clicks and keys do.
const $ = (id) => document.getElementById(id);
const END = page.items.length;
const DOUBLE_TAP = { milliseconds: 350, pixels: 30 };
const DOWNLOAD_STARTS_WITHIN = 500;

const changes = [];
let current = 0;
let listed = [];
let likeliestFirst = LISTED;
let picked = 0;
let lastClick;
let ticked = new Set(); // where several labels may apply: those chosen so far

const query = () => $("search").value.trim();
const PICTURES = [...$("views").querySelectorAll("img")];
const SOUNDS = [...$("views").querySelectorAll("audio")];
const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

function answerButton(label, key, role) {
  const button = element("button", { textContent: titleOf(label), title: titleOf(label), onclick: () => (role ? answer : choose)(label) });
  if (role) button.prepend(element("small", { textContent: role }));
  if (key) button.prepend(element("kbd", { textContent: key }));
  button.prepend(...thumbnailsOf(label));
  button.dataset.label = label;
  return button;
}

const BUTTONS = new Map(SEARCHED.map(({ label }) => [label, answerButton(label, KEYS.get(label))]));

function showClasses() {
  const found = query() ? search(query()) : likeliestFirst;
  if (found !== listed) {
    listed = found;
    $("classes").replaceChildren(...listed.map((label) => BUTTONS.get(label)));
    $("classes").scrollTop = 0;
  }
  const all = count(LISTED.length, "class", "classes");
  const scroll = $("classes").scrollHeight > $("classes").clientHeight ? "; scroll for more" : "";
  $("found").textContent = query() ? `${count(listed.length, "match", "matches")} among ${all}${scroll}` : all + scroll;
  pick(0);
}

function pick(place) {
  BUTTONS.forEach((button) => button.classList.remove("picked"));
  picked = Math.max(0, Math.min(place, listed.length - 1));
  if (!query() || !listed.length) return;
  BUTTONS.get(listed[picked]).classList.add("picked");
  BUTTONS.get(listed[picked]).scrollIntoView({ block: "nearest" });
}

function showAnswers() {
  const labels = answers();
  const answered = labels.filter(Boolean).length;
  const unsaved = unsavedCount();
  const { file } = lastSave();
  document.title = `${unsaved ? "● " : ""}Label ${page.title}: ${page.name}`;
  $("progress").textContent = `${current < END ? `input ${current + 1} of ${END}` : "end"}, ${answered} answered`;
  $("save").textContent = unsaved ? `Save CSV (${unsaved} unsaved)` : file ? "Save again" : "Save CSV";
  if (unsaved) $("sent").hidden = true;
  $("save").classList.toggle("unsaved", unsaved > 0);
  $("forgetful").hidden = !unkept.size;
  $("given").textContent = labels[current] ? `✓ ${titleOf(labels[current])}` : "";
  for (const button of [...BUTTONS.values(), ...$("quick").children, ...$("special").children]) {
    const isTick = page.several && button === BUTTONS.get(button.dataset.label) && !SPECIAL.has(button.dataset.label);
    button.setAttribute("aria-pressed", isTick ? ticked.has(button.dataset.label) : button.dataset.label === labels[current]);
  }
  if (page.several) $("done").textContent = `Answer: ${titleOf(tickedAnswer())} ↵`;
  [...$("strip").children].forEach((mark, index) => {
    mark.className = index === current ? "here" : labels[index] ? "done" : "";
  });

  $("tally").textContent = `${answered} of ${count(END, "input")} answered.`;
  $("saved").textContent = unsaved ? `${count(unsaved, "answer")} not saved yet.` : file ? sentWords(file) : "";
  $("skipped").hidden = answered === END;
  $("next").textContent = `${unsaved ? "Save, and go" : "Go"} to ${page.next ?? "the report"} →`;

  const last = changes.at(-1);
  $("undo").disabled = $("last-picture").hidden = !last;
  $("last").textContent = last ? `Input ${last.index + 1}: ${titleOf(last.label) || "cleared"}` : "";
  if (last?.before) $("last").textContent += `, was ${titleOf(last.before)}`;
  if (last) $("last-picture").src = page.items[last.index].views[0].picture;
}

function show(index) {
  current = Math.max(0, Math.min(index, END));
  const item = page.items[current];
  $("work").hidden = !item;
  $("end").hidden = Boolean(item);
  $("search").value = "";
  SOUNDS.forEach((sound) => sound.pause());
  if (item) {
    item.views.forEach(({ picture, sound }, at) => {
      PICTURES[at].src = picture;
      SOUNDS[at].hidden = !sound;
      if (sound) SOUNDS[at].src = sound;
    });
    likeliestFirst = item.likely.length ? [...new Set([...item.likely, ...LISTED])] : LISTED;
    $("id").textContent = $("id").title = `id ${item.id}`;
    $("back").disabled = current === 0;
    const start = page.several ? recall(answerKey(current)) || item.predicted || "" : "";
    ticked = new Set(start.split(";").filter((label) => page.classes.includes(label)));
    const hints = item.predicted === null ? [] : [[item.predicted, ACCEPT_KEY, "model"], [item.suspected, "", "suspected"]];
    $("quick").replaceChildren(...hints.map((choice) => answerButton(...choice)));
    showClasses();
  }
  showAnswers();
  takeKeys();
}

// On a touch screen, focus would open the keyboard over the picture.
function takeKeys() {
  if (current < END && !matchMedia("(pointer: coarse)").matches) $("search").focus({ preventScroll: true });
  else document.activeElement.blur();
}

// The clips of a trial play in turn.
function play(first = 0, last = SOUNDS.length - 1) {
  if (current === END || $("sound").hidden) return;
  SOUNDS.forEach((sound) => sound.pause());
  SOUNDS[first].currentTime = 0;
  SOUNDS[first].onended = () => {
    SOUNDS[first].onended = null;
    if (first < last) play(first + 1, last);
  };
  SOUNDS[first].play().catch(() => {});
}

function move(index) {
  show(index);
  play();
}

// Moving on passes over answered inputs, so that only going back to one can change it.
function unansweredFrom(index) {
  const found = answers().indexOf("", index);
  return found < 0 ? END : found;
}

function answer(label) {
  if (current === END) return;
  const before = recall(answerKey(current));
  if (label || before) changes.push({ index: current, label, before });
  keep(answerKey(current), label);
  move(label ? unansweredFrom(current + 1) : current);
}

const tickedAnswer = () => page.classes.filter((label) => ticked.has(label)).join(";") || NONE;

function choose(label) {
  if (!page.several || SPECIAL.has(label)) return answer(label);
  if (!ticked.delete(label)) ticked.add(label);
  $("search").value = "";
  showClasses();
  showAnswers();
  takeKeys();
}

function undo() {
  const last = changes.pop();
  if (!last) return;
  const changedInAnotherTab = recall(answerKey(last.index)) !== last.label;
  if (!changedInAnotherTab) keep(answerKey(last.index), last.before);
  move(last.index);
}

// A page cannot see whether the browser let a download through.
const sentWords = (file) => `Check that ${file} is in your downloads folder. The next command in the report reads it there.`;

function save() {
  const isEmpty = !answers().some(Boolean) && !lastSave().file;
  if (!isEmpty) download();
  showAnswers();
  $("sent").textContent = isEmpty ? "Nothing was saved, as there is no answer yet." : sentWords(lastSave().file);
  $("sent").hidden = current === END && !isEmpty;
}

function showExamples() {
  const pickOf = (label) => () => ($("examples").close(), choose(label));
  $("shelves").replaceChildren(...listed.filter((label) => EXAMPLES.has(label)).map((label) => shelfOf(label, pickOf(label))));
  $("examples").showModal();
}

function actionOf({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  if (altKey) return null;
  if (ctrlKey || metaKey) return shiftKey ? null : { s: save, z: query() ? null : undo }[key.toLowerCase()];
  if (target.matches("button, a") && (key === "Enter" || key === " ")) return null;
  if (query()) {
    return {
      Enter: () => listed.length && choose(listed[picked]),
      ArrowDown: () => pick(picked + 1),
      ArrowUp: () => pick(picked - 1),
      Escape: () => (($("search").value = ""), showClasses()),
    }[key];
  }
  const predicted = key === ACCEPT_KEY ? page.items[current]?.predicted : null;
  const label = predicted ?? [...KEYS].find(([, own]) => own === key)?.[0];
  if (label) return () => (predicted ? answer : choose)(label);
  return {
    Enter: page.several && (() => answer(tickedAnswer())),
    ArrowLeft: () => move(current - 1),
    ArrowRight: () => move(current + 1),
    Delete: () => answer(""),
    " ": play,
    ...(SOUNDS.length > 1 && { ",": () => play(0, 0), ".": () => play(1, 1) }),
    "/": () => $("search").focus(),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || $("examples").open) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action();
  } else if (/^(\S|Dead|Backspace)$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    $("search").focus();
  }
});

// The second click of a pair would land on whatever the first one brought up.
document.addEventListener("click", (event) => {
  if (!event.detail || !event.target.closest("button, a")) return;
  const quick = lastClick && event.timeStamp - lastClick.timeStamp < DOUBLE_TAP.milliseconds;
  const near = lastClick && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < DOUBLE_TAP.pixels;
  const tappedTwice = event.pointerType === "touch" && quick && near;
  lastClick = event;
  if ((event.detail > 1 || tappedTwice) && !event.target.closest("#back, #forward")) {
    event.preventDefault();
    event.stopPropagation();
    takeKeys();
  }
}, { capture: true });

$("search").oninput = showClasses;
for (const sound of SOUNDS) sound.onfocus = () => setTimeout(takeKeys); // with the focus, its controls would keep every key
if (EXAMPLES.size) $("explain").onclick = showExamples;
$("examples").onclose = () => ($("shelves").replaceChildren(), takeKeys());
$("special").append(...[...SPECIAL.keys()].map((label) => answerButton(label, KEYS.get(label))));
$("back").onclick = $("review").onclick = () => move(current - 1);
$("forward").onclick = () => move(current + 1);
$("skipped").onclick = () => move(unansweredFrom(0));
$("undo").onclick = undo;
if (page.several) $("done").onclick = () => answer(tickedAnswer());
$("save").onclick = () => {
  save();
  takeKeys();
};
$("next").onclick = (event) => {
  if (!unsavedCount()) return;
  event.preventDefault();
  save();
  setTimeout(() => location.assign($("next").href), DOWNLOAD_STARTS_WITHIN);
};
for (const event of ["storage", "focus", "pageshow"]) addEventListener(event, showAnswers);
addEventListener("beforeunload", (event) => unkept.size && unsavedCount() && event.preventDefault());

const longest = LISTED.reduce((most, name) => Math.max(most, name.length), 0);
$("classes").style.setProperty("--class-width", `clamp(${EXAMPLES.size && !HEARD ? 9 : 0}rem, ${longest * 1.1}ch + ${FEW ? 4 : 3}rem, 10rem)`);
$("search").placeholder = `Type to search ${count(LISTED.length, "class", "classes")}`;
$("strip").append(...page.items.map((_, index) => element("span", { title: `Input ${index + 1}`, onclick: () => move(index) })));
show(unansweredFrom(0));
