// Finding a class: by search, or by a key that cannot be the start of a search.
const NONE = page.several ? "_none" : "_other";
const SPECIAL = new Map([[NONE, "none of these"], ["_unsure", "unsure"]]);
const titleOf = (label) => SPECIAL.get(label) ?? (page.several ? label.replaceAll(";", " + ") : label);

const FEW = page.classes.length <= 10;
const LISTED = FEW ? page.classes : [...page.classes].sort(new Intl.Collator("en", { numeric: true }).compare);

function classKeys() {
  if (page.classes.every((name) => /^\d$/.test(name))) return page.classes.map((name) => [name, name]);
  if (!FEW || page.classes.some((name) => /\d/.test(name))) return [];
  return page.classes.map((name, place) => [name, "1234567890"[place]]);
}

const freeKey = (keys) => [...keys].find((key) => !page.classes.some((name) => name.startsWith(key)));
const ACCEPT_KEY = freeKey("=+*");
const KEYS = new Map([...classKeys(), [NONE, freeKey("-#~")], ["_unsure", freeKey("?!^")]]);

// Letters whose accent is not a separate mark.
const PLAIN = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };

function wordsOf(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
  return bare.replace(/./gu, (letter) => PLAIN[letter] ?? letter).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
}

const SEARCHED = [...LISTED, ...SPECIAL.keys()].map((label) => {
  const words = wordsOf(label === NONE ? "none of these, other" : label);
  return { label, words, joined: words.join(""), sorted: [...words].sort().join(" ") };
});

// Best first: the name itself, then whole words, then beginnings of words, then any part.
function search(query) {
  const typed = wordsOf(query);
  const sorted = [...typed].sort().join(" ");
  const matches = (name) => (typed.length ? typed.every((word) => name.joined.includes(word)) : name.label.includes(query));
  const rank = (name) => [
    name.label === query,
    name.label.toLowerCase() === query.toLowerCase(),
    name.joined === typed.join(""),
    name.sorted === sorted,
    typed.every((word) => name.words.includes(word)),
    !SPECIAL.has(name.label) && name.joined.startsWith(typed.join("")),
    !SPECIAL.has(name.label) && typed.every((word) => name.words.some((own) => own.startsWith(word))),
    name.joined.startsWith(typed.join("")),
    true,
  ].indexOf(true);
  const ranked = SEARCHED.filter(matches).map((name) => [rank(name), name.label]);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, label]) => label);
}
