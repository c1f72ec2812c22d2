// What the page shows.
const $ = (id) => document.getElementById(id);
const END = page.items.length;
const PLACE_KEY = `sorespot-place ${page.key}`;
const PART_KEY = `sorespot-part ${page.key}`;
const NOT_PICKED = -1;
const ROUND = window.isInARun ? decodeURIComponent(location.pathname.split("/").at(-3)) : `round ${page.key.slice(0, 6)}`;

const changes = [];
let current = 0;
let listed = [];
let likeliestFirst = LISTED;
let picked = NOT_PICKED;
let ticked = new Set(); // where several labels may apply: those chosen so far

const query = () => $("search").value.trim();
const PICTURES = [...$("views").querySelectorAll("img")];
const SOUNDS = [...$("views").querySelectorAll("audio")];
const count = (number, noun, plural = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

// A finger cannot hover, so its first tap on a class shows the examples, where those are open.
function onClassClick(event, label, act) {
  const isLooking = event.pointerType === "touch" && !$("examples").hidden && page.classes.includes(label);
  (isLooking && compared !== label ? compare : act)(label);
}

function answerButton(label, key, role) {
  const button = element("button", { textContent: titleOf(label), title: titleOf(label) });
  button.onclick = (event) => onClassClick(event, label, role ? answer : choose);
  button.onpointermove = (event) => event.pointerType === "mouse" && compare(label);
  if (role) button.prepend(element("small", { textContent: role }));
  if (key) button.prepend(element("kbd", { textContent: key }));
  button.prepend(...thumbnailsOf(label));
  button.dataset.label = label;
  return button;
}

const BUTTONS = new Map(SEARCHED.map(({ label }) => [label, answerButton(label, KEYS.get(label))]));

function showClasses() {
  const matches = query() ? search(query()) : [];
  const found = matches.length ? matches : likeliestFirst;
  $("no-match").hidden = !query() || matches.length > 0;
  if (found !== listed) {
    listed = found;
    $("classes").replaceChildren(...listed.map((label) => BUTTONS.get(label)));
    $("classes").scrollTop = 0;
  }
  const all = count(LISTED.length, "class", "classes");
  const scroll = $("classes").scrollHeight > $("classes").clientHeight ? "; scroll for more" : "";
  $("found").textContent = query() ? `${count(matches.length, "match", "matches")} among ${all}${scroll}` : all + scroll;
  pick(matches.length ? 0 : NOT_PICKED);
}

function pick(place) {
  BUTTONS.forEach((button) => button.classList.remove("picked"));
  picked = Math.min(place, listed.length - 1);
  if (picked === NOT_PICKED) return;
  compare(listed[picked]);
  BUTTONS.get(listed[picked]).classList.add("picked");
  BUTTONS.get(listed[picked]).scrollIntoView({ block: "nearest" });
}

function showAnswers() {
  const labels = answers();
  const answered = labels.filter(Boolean).length;
  const unsaved = unsavedCount();
  const { file } = lastSave();
  document.title = `${unsaved ? "● " : ""}${ROUND}, ${page.name}: label ${page.title}`;
  $("progress").textContent = `${current < END ? `input ${current + 1} of ${END}` : "end"}, ${answered} answered`;
  $("save").textContent = unsaved ? `Save CSV (${unsaved} unsaved)` : file ? "Save again" : "Save CSV";
  if (unsaved) $("sent").hidden = true;
  $("save").classList.toggle("unsaved", unsaved > 0);
  $("forgetful").hidden = !unkept.size;
  const given = current < END ? labelsOf(current).map(titleOf) : [];
  $("given").textContent = given.length > 1 ? `Answers differ: ${given.join(" or ")}?` : given.map((title) => `✓ ${title}`).join("");
  for (const button of [...BUTTONS.values(), ...$("quick").children, ...$("special").children]) {
    const isTick = page.several && button === BUTTONS.get(button.dataset.label) && !SPECIAL.has(button.dataset.label);
    button.setAttribute("aria-pressed", isTick ? ticked.has(button.dataset.label) : button.dataset.label === labels[current]);
  }
  if (page.several) $("done").textContent = `Answer: ${titleOf(tickedAnswer())} ↵`;
  [...$("strip").children].forEach((mark, index) => {
    mark.className = index === current ? "here" : labels[index] ? "done" : isMine(index) ? "" : "theirs";
  });

  $("tally").textContent = `${answered} of ${count(END, "input")} answered.`;
  $("saved").textContent = unsaved ? `${count(unsaved, "answer")} not saved yet.` : file ? sentWords(file) : "";
  $("skipped").hidden = unansweredFrom(0) === END;
  $("disputed").hidden = !disputed().length;
  $("disputed").textContent = `Settle ${count(disputed().length, "input")} whose answers differ`;
  $("next").textContent = `${unsaved ? "Save, and go" : "Go"} to ${page.next ?? "the report"} →`;

  const last = changes.at(-1);
  $("undo").disabled = $("last-picture").hidden = !last;
  $("last").textContent = last ? `Input ${last.index + 1}: ${titleOf(last.label) || "cleared"}` : "";
  if (last?.before.length) $("last").textContent += `, was ${last.before.map(titleOf).join(" or ")}`;
  if (last) $("last-picture").src = page.items[last.index].views[0].picture;
}

function show(index) {
  current = Math.max(0, Math.min(index, END));
  const item = page.items[current];
  keep(PLACE_KEY, String(current));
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
    if (EXAMPLES.size) compare([item.suspected, compared, listed[0]].find((label) => page.classes.includes(label)));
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

// Parts take turns, since the likeliest errors come first.
function isMine(index) {
  const [part, parts] = (recall(PART_KEY) || "1/1").split("/").map(Number);
  return index % parts === part - 1;
}

const disputed = () => [...page.items.keys()].filter((index) => labelsOf(index).length > 1);

// Moving on passes over answered inputs, so that only going back to one can change it.
function unansweredFrom(start) {
  const found = answers().findIndex((label, index) => index >= start && !label && isMine(index));
  return found < 0 ? END : found;
}

function answer(label) {
  if (current === END) return;
  const before = labelsOf(current);
  if (label || before.length) changes.push({ index: current, label, before });
  setAnswer(current, label ? [label] : []);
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
  if (!changedInAnotherTab) setAnswer(last.index, last.before);
  move(last.index);
}

// A page cannot see whether the browser let a download through.
const THEN = window.isInARun ? "The next command in the report reads it there." : "Send it back to whoever sent you this page.";
const sentWords = (file) => `Check that ${file} is in your downloads folder. ${THEN}`;

function save() {
  const isEmpty = !answers().some(Boolean) && !lastSave().file;
  if (!isEmpty) download();
  showAnswers();
  $("sent").textContent = isEmpty ? "Nothing was saved, as there is no answer yet." : sentWords(lastSave().file);
  $("sent").hidden = current === END && !isEmpty;
}

async function loadFiles(files) {
  const told = [];
  for (const file of files) told.push(await loadAnswers(file));
  if (disputed().length) told.push(`Answers differ on ${count(disputed().length, "input")}. Both are kept until you answer again, which the end of the page offers.`);
  show(unansweredFrom(0));
  $("loaded").textContent = told.join(" ");
}
