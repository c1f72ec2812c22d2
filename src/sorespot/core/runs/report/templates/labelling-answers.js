// The answers, and their saves. The browser's storage is read afresh each time, since another tab may write to it.
const unkept = new Map();
const answerKey = (index) => `sorespot ${page.key} ${page.items[index].id}`;
const SAVES_KEY = `sorespot ${page.key}`;

function recall(key) {
  try {
    return unkept.get(key) ?? localStorage.getItem(key) ?? "";
  } catch {
    return "";
  }
}

function keep(key, value) {
  try {
    localStorage.setItem(key, value);
    unkept.delete(key);
  } catch {
    unkept.set(key, value);
  }
}

const answers = () => page.items.map((_, index) => recall(answerKey(index)));
const lastSave = () => JSON.parse(recall(SAVES_KEY) || '{"number": 0, "answers": []}');

function unsavedCount() {
  const saved = lastSave().answers;
  return answers().filter((label, index) => label !== (saved[index] ?? "")).length;
}

function csvCell(text) {
  const inert = /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

// The file's name tells a later save from a colleague's file: saved_answers.py reads it.
const TAB_NAME = String.fromCharCode(...crypto.getRandomValues(new Uint8Array(4)).map((byte) => 97 + (byte % 26)));

function download() {
  const labels = answers();
  const earlier = lastSave();
  const browser = (!unkept.size && earlier.browser) || TAB_NAME;
  const number = earlier.number + 1;
  const file = `${page.saves_as}-${browser}${number}.csv`;
  const rows = page.items.map((item, index) => [item.id, item.digest, labels[index], page.audit ? "yes" : ""]);
  const text = [["id", "digest", "label", "audit"], ...rows].map((row) => row.map(csvCell).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob(["\ufeff", text, "\r\n"], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: file }).click();
  keep(SAVES_KEY, JSON.stringify({ browser, number, file, answers: labels }));
}
