// The run's inputs: loading them, and choosing among them. A view is the query after the "#" of the address.
const loading = new Map();

function load(name) {
  if (!loading.has(name)) {
    const entry = {};
    entry.promise = new Promise((resolve) => {
      entry.resolve = resolve;
      document.head.append(Object.assign(document.createElement("script"), { src: `viewer/${name}.js`, onerror: () => resolve(null) }));
    });
    loading.set(name, entry);
  }
  return loading.get(name).promise;
}

const arrived = (name, text) => loading.get(name).resolve(JSON.parse(text));
const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]/g, "");
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

let items;

// Each is [picture, sound], null if it could not be read, or undefined if it was left out.
function previewsOf(item) {
  return Promise.all((items.parts?.[item] ?? [item]).map(async (input) => {
    const shard = items.shards.findLastIndex((start) => start <= input);
    return input < items.pictured ? (await load(`pictures-${shard}`))?.[input - items.shards[shard]] : undefined;
  }));
}

function prepare(column) {
  if (column.numbers_of) {
    const numbers = column.values.map((value) => (Object.hasOwn(column.numbers_of, value) ? column.numbers_of[value] : null));
    column.numbers = column.codes.map((code) => numbers[code]);
  }
  if (column.values) column.names = column.values.map((value) => (column.lists ? value.split(";") : [value]));
}

const shortened = (value) => (value === null ? "" : String(Number(value.toPrecision(3))));
const textOf = (column, item) => (column.values ? column.values[column.codes[item]] : shortened(column.numbers[item]));
const rangeOf = (column, wanted) => column.numbers && wanted.includes("..") && wanted.split("..", 2);

function testOf(column, wanted) {
  const range = rangeOf(column, wanted);
  if (range) {
    const [low, high] = range.map((end, at) => (end === "" ? [-Infinity, Infinity][at] : Number(end)));
    return (item) => column.numbers[item] !== null && column.numbers[item] >= low && column.numbers[item] <= high;
  }
  if (!column.values) return (item) => column.numbers[item] === Number(wanted);
  const fits = column.names.map((names, code) => names.includes(wanted) || column.values[code] === wanted);
  return (item) => fits[column.codes[item]];
}

function searchFor(word) {
  items.folded ??= items.ids.map(folded);
  const named = items.columns.filter((column) => column.values).map((column) => {
    column.folded ??= column.values.map(folded);
    return [column.codes, column.folded.map((value) => value.includes(word))];
  });
  return (item) => items.folded[item].includes(word) || named.some(([codes, fits]) => fits[codes[item]]);
}

function sortKeys(name) {
  const column = items.columns.find((one) => one.name === name);
  if (column?.numbers) return column.numbers;
  if (!column && name !== "id") return null;
  const values = column?.values ?? items.ids;
  const ranks = new Int32Array(values.length);
  [...values.keys()].sort((a, b) => inOrder(values[a], values[b])).forEach((code, rank) => (ranks[code] = rank));
  return column ? column.codes.map((code) => ranks[code]) : ranks;
}

const orders = new Map();

// "+name" or "-name". Items without a value come last either way.
function orderBy(sort) {
  if (!orders.has(sort)) {
    const [order, keys, sign] = [[...items.ids.keys()], sortKeys(sort.slice(1)), sort[0] === "-" ? -1 : 1];
    orders.set(sort, keys ? order.sort((a, b) => (keys[a] === null) - (keys[b] === null) || sign * (keys[a] - keys[b])) : order);
  }
  return orders.get(sort);
}

// A filter that this run does not have chooses nothing: showing everything would pass for an answer.
// Several values of one column are alternatives.
function chosenBy(view) {
  const tests = [];
  for (const key of new Set(view.keys())) {
    const column = items.columns.find((one) => one.name === key);
    const wanted = view.get(key);
    const anyOf = (some) => (item) => some.some((test) => test(item));
    if (key === "_search") tests.push(...folded(wanted).split(/\s+/).filter(Boolean).map(searchFor));
    else if (key === "_set") tests.push(Set.prototype.has.bind(new Set(items.sets.find(([name]) => name === wanted)?.[1])));
    else if (key !== "_sort" && key !== "_open") tests.push(anyOf(column ? view.getAll(key).map((value) => testOf(column, value)) : []));
  }
  return orderBy(view.get("_sort") ?? "").filter((item) => tests.every((test) => test(item)));
}
