// Saving the answers as CSV, and loading those that this page or a spreadsheet saved.
const SAVES_KEY = `sorespot ${page.key}`;
const HEADINGS = ["id", "digest", "label", "audit", "answer_stamp", "replaces_answers"];
const TAB_NAME = letters(4);

const lastSave = () => JSON.parse(recall(SAVES_KEY) || '{"number": 0, "answers": []}');
const standing = () => page.items.map((_, index) => labelsOf(index).join("\n"));

function unsavedCount() {
  const saved = lastSave().answers;
  return standing().filter((labels, index) => labels !== (saved[index] ?? "")).length;
}

const FORMULA = /^'*[=+\-@\t\r]/;
const csvCell = (text) => `"${(FORMULA.test(text) ? `'${text}` : text).replaceAll('"', '""')}"`;

// An empty row gets a stamp too, so that what is typed into it in a spreadsheet is a new answer.
function rowsOf(item, index) {
  const { votes, replaced } = historyOf(index);
  const fresh = [[replaced.length ? letters(STAMP_LETTERS) : "", ""]];
  const replaces = replaced.length ? JSON.stringify(replaced) : "";
  return (votes.length ? votes : fresh).map(([stamp, label]) => [item.id, item.digest, label, page.audit ? "yes" : "", stamp, replaces]);
}

function download() {
  const earlier = lastSave();
  const browser = (!unkept.size && earlier.browser) || TAB_NAME;
  const number = earlier.number + 1;
  const file = `${page.saves_as}-${browser}${number}.csv`;
  const text = [HEADINGS, ...page.items.flatMap(rowsOf)].map((row) => row.map(csvCell).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: file }).click();
  keep(SAVES_KEY, JSON.stringify({ browser, number, file, answers: standing() }));
}

function cellsOf(text, separator) {
  const cell = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(cell)) {
    const value = (quoted?.replaceAll('""', '"') ?? plain).trim();
    rows.at(-1).push(value.startsWith("'") && FORMULA.test(value) ? value.slice(1) : value);
    if (end !== separator) rows.push([]);
  }
  return rows;
}

// Each row by its headings. A spreadsheet may have changed the separator, or put a title above them.
function recordsOf(text) {
  for (const separator of [",", ";", "\t"]) {
    const rows = cellsOf(text, separator);
    const lowered = rows.map((row) => row.map((cell) => cell.toLowerCase()));
    const top = lowered.findIndex((row) => row.includes("id") && row.includes("label"));
    if (top >= 0) return rows.slice(top + 1).map((row) => Object.fromEntries(lowered[top].map((heading, at) => [heading, row[at] ?? ""])));
  }
  throw new Error('it has no columns "id" and "label"');
}

// A spreadsheet may have rewritten an id such as 007, and copies of one input share a digest.
function indexOfRecord({ id, digest }) {
  const exact = page.items.findIndex((item) => item.id === id && (!digest || item.digest === digest));
  const alike = page.items.flatMap((item, index) => (item.digest === digest ? [index] : []));
  const isRewritten = alike.length === 1 && Number(page.items[alike[0]].id) === Number(id);
  return exact < 0 && isRewritten ? alike[0] : exact;
}

function historyIn(record) {
  const replaced = JSON.parse(record.replaces_answers || "[]");
  if (!Array.isArray(replaced)) throw new Error("its column replaces_answers was changed");
  return { votes: record.label ? [[record.answer_stamp ?? "", record.label]] : [], replaced };
}

// Says what happened. A file is taken whole, or not at all.
async function loadAnswers(file) {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
    const rows = recordsOf(text).map((record) => ({ index: indexOfRecord(record), history: historyIn(record) }));
    const own = rows.filter(({ index }) => index >= 0);
    own.forEach(({ index, history }) => mergeAnswers(index, history));
    const answered = (some) => some.filter(({ history }) => history.votes.length).length;
    const others = answered(rows) - answered(own);
    const rest = others ? ` It has ${count(others, "answer")} to other pages too, so keep it.` : "";
    return `Loaded ${count(answered(own), "answer")} from ${file.name}.${rest}`;
  } catch (error) {
    const cause = error instanceof TypeError ? 'it is not UTF-8 text. Save it as "CSV UTF-8"' : error.message;
    return `${file.name} was not loaded, as ${cause}.`;
  }
}
