// Finding a class: by search, or by a key that cannot be the start of a search.
const NONE = page.several ? "_none" : "_other";
const NONE_WORDS = page.several ? "no label applies" : "no class fits";
const SPECIAL = new Map([...(page.allows_other ? [[NONE, NONE_WORDS]] : []), ["_unsure", "unsure"]]);
const GROUPS = new Map(page.groups);
const ALIKE = new Map(page.alike);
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
if (!page.allows_other) KEYS.delete(NONE);

// Letters whose accent is not a separate mark.
const PLAIN = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };

function wordsOf(text) {
  const bare = text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
  return bare.replace(/./gu, (letter) => PLAIN[letter] ?? letter).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
}

// The word as it was typed, and what it may be the plural of.
const formsOf = (word) => (word.length < 4 ? [word] : [word, word.replace(/s$/, ""), word.replace(/es$/, ""), word.replace(/ies$/, "y"), word.replace(/ves$/, "f"), word.replace(/ves$/, "fe")]);

const SEARCHED = [...LISTED, ...SPECIAL.keys()].map((label) => {
  const words = wordsOf(label === NONE ? `${NONE_WORDS}, none, other` : label);
  const groups = (GROUPS.get(label) ?? []).map((group) => wordsOf(group).join(""));
  return { label, words, groups, joined: words.join(""), sorted: [...words].sort().join(" ") };
});

const KNOWN_WORDS = new Set(SEARCHED.flatMap((name) => [...name.words, ...name.groups]));

// A plural finds its singular too. After a single match come the classes that the model confuses with it.
function search(query) {
  const typed = wordsOf(query);
  const singular = typed.map((word) => formsOf(word).findLast((form) => KNOWN_WORDS.has(form)) ?? word);
  const found = [...new Set([...matching(query, typed), ...matching(query, singular)])];
  return found.length === 1 && !FEW ? [...found, ...(ALIKE.get(found[0]) ?? [])] : found;
}

// Best first: the name itself, then another word for it, whole words, beginnings of words, and any part.
function matching(query, typed) {
  const sorted = [...typed].sort().join(" ");
  const matches = (name) => (typed.length ? typed.every((word) => name.joined.includes(word)) : name.label.includes(query));
  const inGroup = (name) => typed.length && name.groups.some((group) => group.includes(typed.join("")));
  const rank = (name) => [
    name.label === query,
    name.label.toLowerCase() === query.toLowerCase(),
    name.joined === typed.join(""),
    name.sorted === sorted,
    name.groups[0] === typed.join(""),
    typed.every((word) => name.words.includes(word)),
    !SPECIAL.has(name.label) && name.joined.startsWith(typed.join("")),
    !SPECIAL.has(name.label) && typed.every((word) => name.words.some((own) => own.startsWith(word))),
    name.joined.startsWith(typed.join("")),
    matches(name),
    name.groups.includes(typed.join("")),
    true,
  ].indexOf(true);
  const ranked = SEARCHED.filter((name) => matches(name) || inGroup(name)).map((name) => [rank(name), name.label]);
  return ranked.sort((a, b) => a[0] - b[0]).map(([, label]) => label);
}
