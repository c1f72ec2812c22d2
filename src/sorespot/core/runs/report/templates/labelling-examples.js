// Labelled inputs of each class: small on its button, and large or playable beside the input.
const EXAMPLES = new Map(page.examples);
const HEARD = page.examples.some(([, examples]) => examples[0].sound);
let compared = null; // the class whose examples are beside the input

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A spectrogram tells a person little, so a clip's button has no picture.
function thumbnailsOf(label) {
  const examples = HEARD ? [] : EXAMPLES.get(label) ?? [];
  return examples.length ? [element("span", { className: "thumbnails" }, ...examples.map(({ picture }) => element("img", { src: picture, alt: "" })))] : [];
}

function shelfOf(label) {
  const examples = EXAMPLES.get(label) ?? [];
  if (!examples.length) return [element("p", { className: "soft" }, "No input of this class is labelled yet.")];
  if (HEARD) return examples.map(({ sound }) => element("audio", { src: sound, controls: true, onfocus: () => setTimeout(takeKeys) }));
  const large = element("img", { id: "example", src: examples[0].picture, alt: `An example of ${label}` });
  const enlarge = ({ target }) => (large.src = target.src);
  const small = examples.map(({ picture }) => element("img", { src: picture, alt: "", onclick: enlarge, onpointerenter: enlarge }));
  return [large, element("span", { id: "other-examples" }, ...small)];
}

function compare(label) {
  if (label === compared || !page.classes.includes(label)) return;
  compared = label;
  $("this-one").textContent = `It is ${label}`;
  $("shelf").replaceChildren(...shelfOf(label));
}

function showExamples(isShown) {
  $("examples").hidden = !isShown;
  $("explain").setAttribute("aria-expanded", isShown);
}
