// What keys and clicks do.
const DOUBLE_TAP = { mouse: 180, touch: 350, pixels: 30 }; // milliseconds. A quick labeller's clicks are further apart
const DOWNLOAD_STARTS_WITHIN = 500;
const MOST_PARTS = 4;
let lastClick;

function actionOf({ key, ctrlKey, metaKey, altKey, shiftKey, target }) {
  if (altKey) return null;
  if (ctrlKey || metaKey) return shiftKey ? null : { s: save, z: query() ? null : undo }[key.toLowerCase()];
  if (target.matches("button, a") && (key === "Enter" || key === " ")) return null;
  if (key === "ArrowDown" || key === "ArrowUp") return () => current < END && pick(Math.max(0, picked + (key === "ArrowUp" ? -1 : 1)));
  if (key === "Enter" && picked !== NOT_PICKED) return () => choose(listed[picked]);
  if (key === "Escape") return () => (($("search").value = ""), showClasses());
  if (query()) return key === "Enter" ? () => {} : null;
  const predicted = key === ACCEPT_KEY ? page.items[current]?.predicted : null;
  const label = predicted ?? [...KEYS].find(([, own]) => own === key)?.[0];
  if (label) return () => (predicted ? answer : choose)(label);
  return {
    Enter: page.several && (() => answer(tickedAnswer())),
    ArrowLeft: () => move(current - 1),
    Backspace: () => move(current - 1),
    ArrowRight: () => move(current + 1),
    Delete: () => answer(""),
    " ": play,
    ...(SOUNDS.length > 1 && { ",": () => play(0, 0), ".": () => play(1, 1) }),
    "/": () => $("search").focus(),
  }[key];
}

document.addEventListener("keydown", (event) => {
  if (event.isComposing || $("sharing").open) return;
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
  const quick = lastClick && event.timeStamp - lastClick.timeStamp < (DOUBLE_TAP[event.pointerType] ?? DOUBLE_TAP.mouse);
  const near = lastClick && Math.hypot(event.x - lastClick.x, event.y - lastClick.y) < DOUBLE_TAP.pixels;
  const cameFromAnother = lastClick?.shown !== current;
  lastClick = Object.assign(event, { shown: current });
  if (quick && near && cameFromAnother && !event.target.closest("#back, #forward, #undo, #save, #together")) {
    event.preventDefault();
    event.stopPropagation();
    takeKeys();
  }
}, { capture: true });

$("search").oninput = showClasses;
for (const sound of SOUNDS) sound.onfocus = () => setTimeout(takeKeys); // with the focus, its controls would keep every key
if (EXAMPLES.size) $("explain").onclick = () => (showExamples($("examples").hidden), takeKeys());
$("this-one").onclick = () => choose(compared);
$("together").onclick = () => $("sharing").showModal();
$("sharing").onclose = takeKeys;
$("load").onchange = () => loadFiles([...$("load").files]).then(() => ($("load").value = ""));
$("part").onchange = () => (keep(PART_KEY, $("part").value), show(unansweredFrom(0)));
$("disputed").onclick = () => move(disputed()[0]);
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
for (let parts = 1; parts <= MOST_PARTS; parts++) {
  for (let part = 1; part <= parts; part++) $("part").append(new Option(parts > 1 ? `part ${part} of ${parts}` : "all of it", `${part}/${parts}`));
}
$("part").value = recall(PART_KEY) || "1/1";
$("round").textContent = ROUND;
$("alone").hidden = Boolean(window.isInARun);
for (const link of document.querySelectorAll("#next, #last-page")) link.hidden = !window.isInARun;
if (EXAMPLES.size) showExamples(matchMedia("(min-width: 60rem) and (min-height: 30rem)").matches);
show(unansweredFrom(Number(recall(PLACE_KEY))));
