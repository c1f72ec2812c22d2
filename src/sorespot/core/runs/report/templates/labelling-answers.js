// The answers. The browser's storage is read afresh each time, since another tab may write to it.
// Each answer has a random stamp, and names the answers that it replaces. So a correction can be told from a
// colleague's other opinion in any file, whatever its name or age.
const unkept = new Map();
const answerKey = (index) => `sorespot ${page.key} ${page.items[index].id}`;
const historyKey = (index) => `sorespot-history ${page.key} ${page.items[index].id}`;
const STAMP_LETTERS = 8;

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

const letters = (count) => String.fromCharCode(...crypto.getRandomValues(new Uint8Array(count)).map((byte) => 97 + (byte % 26)));
const answers = () => page.items.map((_, index) => recall(answerKey(index)));

// `votes` are the answers that stand, and `replaced` those that no longer do. Each is [stamp, label].
function historyOf(index) {
  const label = recall(answerKey(index));
  return JSON.parse(recall(historyKey(index)) || "null") ?? { votes: label ? [["", label]] : [], replaced: [] };
}

function keepHistory(index, history) {
  keep(historyKey(index), JSON.stringify(history));
  keep(answerKey(index), history.votes[0]?.[1] ?? "");
}

const labelsOf = (index) => [...new Set(historyOf(index).votes.map(([, label]) => label))];
const distinct = (votes) => [...new Map(votes.map((vote) => [JSON.stringify(vote), vote])).values()];

// It replaces all that the page showed for that input. No label clears it.
function setAnswer(index, labels) {
  const { votes, replaced } = historyOf(index);
  keepHistory(index, { votes: labels.map((label) => [letters(STAMP_LETTERS), label]), replaced: [...replaced, ...votes] });
}

// Answers that differ all stand, until someone answers that input again.
function mergeAnswers(index, other) {
  const own = historyOf(index);
  const replaced = distinct([...own.replaced, ...other.replaced]);
  const gone = new Set(replaced.map((vote) => JSON.stringify(vote)));
  const votes = distinct([...own.votes, ...other.votes]).filter((vote) => !gone.has(JSON.stringify(vote)));
  keepHistory(index, { votes, replaced });
}
